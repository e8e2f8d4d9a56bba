package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
)

// Load reads a file, and the variables and files that it refers to. Its error has a line for each mistake.
func Load(path string) (*Config, error) {
	document, err := parseYAML(path)
	if err != nil {
		return nil, err
	}
	f := &file{path: path}
	c := readConfig(node{Node: document, file: f, line: document.Line})
	if len(f.mistakes) > 0 {
		return nil, errors.Join(f.mistakes...)
	}
	return c, nil
}

// syntaxAdvice names the commonest causes of a syntax error, which the YAML library's messages do not.
const syntaxAdvice = "indent with spaces and not tabs, and inside { } or [ ] put quotes around a value that has ${...}"

func parseYAML(path string) (*yaml.Node, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && len(documents) == 0:
			return nil, fmt.Errorf("%s: the file is empty", path)
		case errors.Is(err, io.EOF):
			return documents[0], nil
		case err != nil:
			return nil, fmt.Errorf("%s: %s (%s)", path, strings.TrimPrefix(err.Error(), "yaml: "), syntaxAdvice)
		case document.Content[0].Tag == "!!null": // an empty document, as after a last "---", does no harm
		case len(documents) > 0:
			return nil, fmt.Errorf("%s: line %d: a second document begins; remove the ---", path, document.Line)
		default:
			documents = append(documents, document.Content[0])
		}
	}
}

func readConfig(root node) *Config {
	c := Defaults()
	upstreams, stateFile := root, root // where to report mistakes that involve more than one key
	root.read(fields{
		"listen":         into(&c.Listen, ParseListen),
		"token":          into(&c.Token, asText),
		"hosts":          c.readHosts,
		"max_wait":       into(&c.MaxWait, ParseDuration),
		"client_timeout": into(&c.ClientTimeout, ParseDuration),
		"drain_timeout":  into(&c.DrainTimeout, ParseDuration),
		"max_requests":   into(&c.MaxRequests, parseCount),
		"max_body":       into(&c.MaxBody, cli.ParseSize),
		"max_buffered":   into(&c.MaxBuffered, cli.ParseSize),
		"redis":          into(&c.Redis, parseRedis),
		"tenants":        c.readTenants,
		"state_file": func(n node) {
			stateFile = n
			c.StateFile = n.file.beside(n.text())
		},
		"upstreams": func(n node) {
			upstreams = n
			c.readUpstreams(n)
		},
	})
	if c.Redis != nil && c.StateFile != "" {
		stateFile.fail("cannot be given with redis, which keeps what is spent itself")
	}
	if len(c.Upstreams) == 0 {
		upstreams.fail("there must be at least one upstream, under the key upstreams")
	}
	return c
}

// ParseListen reads an address to listen on. A port alone is on loopback.
func ParseListen(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, ":") {
		text = "127.0.0.1:" + text
	}
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", errors.New("must be an address and a port, such as 127.0.0.1:8080")
	}
	return text, nil
}

// HostName returns the one spelling of the name in a Host header.
func HostName(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.Trim(host, "[]. "))
}

// ParseHost reads a name by which clients may call the proxy.
func ParseHost(text string) (string, error) {
	if strings.ContainsAny(text, "/*,") || HostName(text) == "" {
		return "", errors.New("must be one name, such as sluice.internal, with no scheme or wildcard")
	}
	return HostName(text), nil
}

func (c *Config) readHosts(n node) {
	for _, item := range n.items() {
		c.Hosts = append(c.Hosts, valueOf(item, ParseHost))
	}
}

func parseRedis(text string) (*redis.Options, error) {
	options, err := redis.ParseURL(text)
	if err != nil {
		return nil, errors.New("must be a URL such as redis://localhost:6379/0 or rediss://user:password@host")
	}
	return options, nil
}

func (c *Config) readTenants(n node) {
	c.Weights = map[string]float64{}
	for _, tenant := range n.entries(TenantName) {
		var weight float64
		readWeight := into(&weight, parseWeight)
		if tenant.Kind == yaml.MappingNode {
			weight = 1
			tenant.read(fields{"weight": readWeight})
		} else {
			readWeight(tenant.node)
		}
		c.Weights[TenantName(tenant.key)] = weight
	}
}
