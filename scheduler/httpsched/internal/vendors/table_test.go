package vendors

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The transport relies on these, and checks none of them.
func TestTableIsSound(t *testing.T) {
	for i, v := range all {
		assert.NotEmpty(t, v.Name, "vendor %d", i)
		assert.Same(t, v, Named(v.Name), "vendor %d has the name of another", i)
		assert.True(t, len(v.KnownBy) > 0 || v.OwnPaths != nil || v.OwnsOperations, "vendor %d cannot be recognised", i)
		assert.Nil(t, Recognise(&Request{Path: "/"}, http.Header{}), "an empty field would match every response")
		for _, host := range v.Hosts {
			assert.Same(t, v, Expect(&Request{Host: host}), host)
		}
		for j, kind := range v.Kinds {
			assert.LessOrEqual(t, len(kind.Limits), MaxLimits, "vendor %d, kind %d", i, j)
			needsBody := kind.Mutation != nil || kind.PerModel
			assert.True(t, v.ReadsBodies() || !needsBody, "vendor %d, kind %d needs the body", i, j)
			matchesAll := kind.Methods == nil && kind.Path == nil && kind.Mutation == nil
			assert.False(t, matchesAll && j < len(v.Kinds)-1, "vendor %d, kind %d hides those after it", i, j)
			assertLimitsAreSound(t, kind)
			if limit := kind.SetAsideIn; limit != nil && assert.Len(t, limit.Windows, 1) {
				assert.Positive(t, limit.SetAside)
				assert.Less(t, limit.SetAside, limit.Windows[0].Count)
				assert.False(t, limit.Negotiable)
			}
		}
	}
	assert.Nil(t, LimitNamed("no such limit"))
}

func assertLimitsAreSound(t *testing.T, kind Kind) {
	t.Helper()
	seen := map[string]bool{}
	for _, limit := range kind.Limits {
		assert.NotEmpty(t, limit.Name)
		assert.Same(t, limit, LimitNamed(limit.Name), "two limits are named %q", limit.Name)
		assert.False(t, seen[limit.Name], "%q is on one kind twice", limit.Name)
		seen[limit.Name] = true

		assert.NotEqual(t, limit.Concurrent > 0, len(limit.Windows) > 0, "%q needs one of Concurrent and Windows", limit.Name)
		for _, window := range limit.Windows {
			assert.NotEmpty(t, limit.Unit, limit.Name)
			assert.Positive(t, window.Per, limit.Name)
			assert.GreaterOrEqual(t, window.Count, max(kind.Points, 1), "no request fits %q", limit.Name)
		}
		if limit.Unit == PointsUnit {
			assert.Positive(t, kind.Points, "a request with no cost fails at %q", limit.Name)
		}
	}
}
