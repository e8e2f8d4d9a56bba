"""Serves Django REST framework's throttling, on Django's default memory cache."""

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import path

from serve import COUNT, KEY_HEADER, WINDOW_SECONDS, serve

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="nothing is signed",
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "UNAUTHENTICATED_USER": None,
    },
)
app = get_wsgi_application()

# These modules read the settings as they are imported.
from rest_framework.response import Response
from rest_framework.throttling import SimpleRateThrottle
from rest_framework.views import APIView


class Throttle(SimpleRateThrottle):
    """The stock throttle, for any period. A rate in text allows only a second, minute, hour or day."""

    rate = "see parse_rate"

    def parse_rate(self, rate):
        return COUNT, WINDOW_SECONDS

    def get_cache_key(self, request, view):
        return request.headers[KEY_HEADER]


class Index(APIView):
    throttle_classes = [Throttle]

    def get(self, request):
        return Response("ok")


urlpatterns = [path("", Index.as_view())]

serve(app)
