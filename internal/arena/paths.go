package arena

import (
	"fmt"
	"strings"
)

// routeNames are the first segments of an ordinary API's paths.
var routeNames = []string{"users", "orders", "products", "invoices", "comments"}

func itemPath(item int) string {
	return fmt.Sprint("/items/", item)
}

func routePath(route, item int) string {
	return fmt.Sprintf("/%s/%d", routeNames[route], item)
}

// routeOf returns the first segment of a path.
func routeOf(path string) string {
	route, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return route
}

// wordPath returns a path such as /kora, which differs for every item and has no digits
// by which a client could tell that the paths are alike. It spells the item's number
// with a syllable for each digit.
func wordPath(item int) string {
	syllables := [10]string{"ba", "ko", "ra", "mi", "tu", "ne", "so", "li", "ga", "vu"}
	var path strings.Builder
	path.WriteString("/")
	for _, digit := range fmt.Sprintf("%02d", item) {
		path.WriteString(syllables[digit-'0'])
	}
	return path.String()
}
