package statuspage

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file puts a path in the scheduler's tree into a user's words. Most of it is about the levels that
// httpsched makes, which its targets.go describes. Their names are fixed, since saved state has them too. For example:
//
//	api/(tenants)/acme                          api › tenant acme
//	api/http/1/host/HOST #HASH                  api › HOST › credential TAG
//	api/http/1/host/HOST/bucket/"search"        api › HOST › search
//	api/http/2/route/GET /items                 api › client 2 › GET /items
//	api/http/1/pool/HOST/queue/KEY              api › HOST › any credential
//	api/http/1/pool/HOST/credentials            api › HOST
//	api/http/1/LIMIT/HASH                       api › LIMIT › account TAG
//
// The last is a second place at which httpsched attaches a vendor's limit, so that saved state can find it.

// level is the part that a target plays.
type level int

const (
	userLevel     level = iota // the user made it
	plumbingLevel              // it means nothing to the user
	accountLevel               // a host and a credential, or a host's pool of credentials
	bucketLevel                // requests that share one of the server's quotas
	routeLevel                 // a pattern of WithRoute
	vendorLevel                // a limit that a vendor documents
	savedLevel                 // the same limit where saved state finds it, without its host
	tenantLevel
)

// location is a target in a user's words. A [Place] is its exported form, with the words joined.
type location struct {
	endpoint string
	words    []string // from the widest to the narrowest
	level    level
}

const wordSeparator = " › "

func (l location) place() Place {
	return Place{Endpoint: l.endpoint, Where: strings.Join(l.words, wordSeparator)}
}

// with returns a location below l. It leaves out empty words.
func (l location) with(lv level, words ...string) location {
	all := slices.DeleteFunc(slices.Concat(l.words, words), func(word string) bool { return word == "" })
	return location{endpoint: l.endpoint, words: all, level: lv}
}

// locator finds the locations in one snapshot. Its zero value is not ready for use.
type locator struct {
	names map[string]string // what nameText has returned, since a name is in the path of all below it
}

func (lr *locator) name(raw string) string {
	if lr.names[raw] == "" {
		lr.names[raw] = nameText(raw)
	}
	return lr.names[raw]
}

// These name the sets that a scheduler makes for itself.
const (
	tenantsName  = "(tenants)"
	batchersName = "(batchers)"
)

// setNouns has the sets whose keys read well after a noun, as in "tenant acme".
var setNouns = map[string]string{tenantsName: "tenant", "tenant": "tenant", batchersName: "batcher"}

// locate returns the location of the target at path.
func (lr *locator) locate(path []string) location {
	var at location
	for i, name := range path {
		if i == 0 {
			at.endpoint = lr.name(name)
		}
		switch {
		case name == "http" && i+1 < len(path) && isNumber(path[i+1]):
			return lr.inClient(at.with(plumbingLevel, clientWord(path[i+1])), path[i+2:])
		case i > 0 && setNouns[path[i-1]] != "":
			at.words = at.words[:len(at.words)-1]
			at = at.with(userLevel, setNouns[path[i-1]]+" "+lr.name(name))
		case name == tenantsName || name == batchersName:
			at = at.with(plumbingLevel, strings.Trim(name, "()"))
		default:
			at = at.with(userLevel, lr.name(name))
		}
	}
	return at
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// clientWord tells the HTTP clients under one endpoint apart. The first needs no name.
func clientWord(number string) string {
	if number == "1" {
		return ""
	}
	return "client " + number
}

// inClient returns the location of a path below an HTTP client. Such a path is made of pairs, each the
// name of a level and a key.
func (lr *locator) inClient(client location, path []string) location {
	at, account := client, client
	for pair := range slices.Chunk(path, 2) {
		if len(pair) == 1 {
			return at.with(plumbingLevel)
		}
		switch name, key := pair[0], pair[1]; {
		case name == "host":
			account = client.with(accountLevel, lr.accountWords(key)...)
			at = account
		case name == "pool" && slices.Contains(path[2:], "credentials"): // the endpoint that has the pool's faults
			return client.with(plumbingLevel, lr.name(key))
		case name == "pool":
			at = client.with(accountLevel, lr.name(key), "any credential")
		case name == "bucket":
			at = at.with(bucketLevel, lr.bucketWords(key)...)
		case name == "route":
			at = client.with(routeLevel, lr.name(key)) // one policy serves every host and credential
		case name == "limit":
			at = account.with(vendorLevel, lr.name(key)) // one policy serves all of an account's buckets
		case name == "queue":
			at = at.with(plumbingLevel)
		case name == tenantsName:
			at = client.with(tenantLevel, "tenant "+lr.name(key))
		case len(path) == 2: // any other pair directly below the client is a vendor's limit and an account's hash
			at = client.with(savedLevel, lr.name(name), "account "+tag(key))
		default:
			at = at.with(userLevel, lr.name(name), lr.name(key))
		}
	}
	return at
}

// hashed matches a key that ends with the hash of a credential or a resource.
var hashed = regexp.MustCompile(`(?s)^(.*) #([0-9a-f]{16})$`)

// cutHash returns a key's name, and words that stand for its hash if it has one.
func cutHash(key, noun string) (name, standIn string) {
	match := hashed.FindStringSubmatch(key)
	if match == nil {
		return key, ""
	}
	return match[1], noun + " " + tag(match[2])
}

func (lr *locator) accountWords(key string) []string {
	host, credential := cutHash(key, "credential")
	return []string{lr.name(host), credential}
}

func (lr *locator) bucketWords(key string) []string {
	name, resource := cutHash(key, "resource")
	serversName, err := strconv.Unquote(name)
	switch {
	case err == nil:
		name = lr.name(serversName)
	case name == "default", name == "unheld":
		name = ""
	default:
		name = "unnamed quota " + tag(name)
	}
	return []string{name, resource}
}

// sharedPlace names the place of a policy that is attached at all of the given locations.
func sharedPlace(all []location) Place {
	// The location for saved state says the least, so it is used only if there is no other.
	known := slices.DeleteFunc(slices.Clone(all), func(l location) bool { return l.level == savedLevel })
	if len(known) == 0 {
		return all[0].place()
	}
	common := known[0]
	for _, l := range known {
		for len(common.words) > len(l.words) || !slices.Equal(common.words, l.words[:len(common.words)]) {
			common.words = common.words[:len(common.words)-1]
		}
		if l.endpoint != common.endpoint {
			common.endpoint = ""
		}
	}
	var branches []string
	for _, l := range known {
		if len(l.words) > len(common.words) {
			branches = append(branches, l.words[len(common.words)])
		}
	}
	slices.Sort(branches)
	branches = slices.Compact(branches)
	const mostNamed = 3
	if len(branches) > mostNamed {
		branches = []string{"shared"}
	}
	return common.with(userLevel, strings.Join(branches, " + ")).place()
}

func comparePlaces(a, b Place) int {
	return cmp.Or(cmp.Compare(a.Endpoint, b.Endpoint), cmp.Compare(a.Where, b.Where))
}
