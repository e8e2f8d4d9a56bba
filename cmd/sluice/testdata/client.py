"""Uses an API at the base URL in its argument, with the standard library alone, and prints what it gets."""
import sys
import urllib.request

base = sys.argv[1]
for _ in range(5):
    request = urllib.request.Request(base + "/echo", data=b"from python", headers={"Sluice-Priority": "1"})
    print(urllib.request.urlopen(request).read().decode())

for line in urllib.request.urlopen(base + "/events"):
    if line.strip():
        print(line.decode().strip())
        urllib.request.urlopen(base + "/next").read()
