package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/quota"
)

// Command is the arguments of "sluice proxy".
type Command struct {
	Upstream string   `arg:"" optional:"" help:"The API's URL, such as https://api.github.com."`
	Limit    []string `sep:"none" placeholder:"LIMITS" help:"The limits of each credential, such as \"10/s, 500/min\". Default: learn them."`
	Header   []string `sep:"none" short:"H" placeholder:"\"NAME: VALUE\"" help:"A header for every request, in place of the client's."`
	Config   string   `short:"c" placeholder:"FILE" help:"A YAML file of upstreams, in place of those three. SIGHUP reloads it."`

	Listen    string   `placeholder:"127.0.0.1:8080" help:"Where to listen. Anywhere but on loopback, it needs a token."`
	Token     string   `env:"SLUICE_TOKEN" help:"A secret that clients must give as their API key, or in Sluice-Token."`
	Host      []string `placeholder:"NAME" help:"A name besides localhost by which clients may call the proxy."`
	MaxWait   string   `placeholder:"90m" help:"The longest that a request waits for its turn before it gets a 429."`
	StateFile string   `placeholder:"FILE" help:"Keeps what is spent over a restart."`
	Check     bool     `help:"Check the settings, and exit."`
}

// ballastSize is memory that the proxy holds and never touches. The garbage collector runs each time the heap has doubled,
// which for a proxy that keeps so little would otherwise be after every few hundred requests.
const ballastSize = 16 << 20

// Execute runs the proxy until ctx ends, and returns the exit code.
func (c *Command) Execute(ctx context.Context, streams cli.Streams) int {
	logger := log.New(streams.Err, "sluice: ", 0)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	ballast := make([]byte, ballastSize)
	defer runtime.KeepAlive(ballast)

	if err := c.run(ctx, hangups, logger); err != nil {
		logEachLine(logger, err)
		return cli.CannotRun
	}
	return cli.Succeeded
}

func (c *Command) run(ctx context.Context, hangups <-chan os.Signal, logger *log.Logger) error {
	settings, err := c.load()
	if err != nil {
		return err
	}
	if c.Check {
		logger.Print("the settings are valid")
		return nil
	}
	s, err := newServer(ctx, settings, logger)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", settings.Listen)
	if err != nil {
		return errors.Join(err, s.close())
	}
	return s.run(ctx, listener, hangups, c.load)
}

func logEachLine(logger *log.Logger, err error) {
	for line := range strings.Lines(err.Error()) {
		logger.Print(line)
	}
}

// load returns the settings that the flags and the file give now. A flag overrides the file.
func (c *Command) load() (*config.Config, error) {
	settings, err := c.loadUpstreams()
	if err != nil {
		return nil, err
	}
	settings.Token = cmp.Or(strings.TrimSpace(c.Token), settings.Token)
	settings.StateFile = cmp.Or(c.StateFile, settings.StateFile)
	errs := []error{
		override(&settings.Listen, "--listen", c.Listen, config.ParseListen),
		override(&settings.MaxWait, "--max-wait", c.MaxWait, config.ParseDuration),
	}
	for _, text := range c.Host {
		var host string
		errs = append(errs, override(&host, "--host", text, config.ParseHost))
		settings.Hosts = append(settings.Hosts, host)
	}
	if c.StateFile != "" && settings.Redis != nil {
		errs = append(errs, errors.New("--state-file cannot be given with redis, which keeps what is spent itself"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return settings, checkAddress(settings)
}

// checkAddress returns an error if the proxy must not listen where its settings say.
func checkAddress(c *config.Config) error {
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("listen: %w", err)
	}
	if !address.IP.IsLoopback() && c.Token == "" {
		return fmt.Errorf("listen: anyone who reaches %s could use the proxy's quota and credentials, so it needs a token: "+
			"set SLUICE_TOKEN, or listen on 127.0.0.1", c.Listen)
	}
	for _, u := range c.Upstreams {
		isHere := u.URL.Hostname() == config.HostName(c.Listen) || u.URL.Hostname() == "localhost" && address.IP.IsLoopback()
		if isHere && u.URL.Port() == strconv.Itoa(address.Port) {
			return fmt.Errorf("listen: %s is the address of the upstream %s too; listen on another port", c.Listen, u.Name)
		}
	}
	return nil
}

// override stores the value of a flag, if it was given.
func override[T any](setting *T, flag, text string, parse func(string) (T, error)) error {
	if text == "" {
		return nil
	}
	value, err := parse(text)
	if err != nil {
		return fmt.Errorf("%s %w", flag, err)
	}
	*setting = value
	return nil
}

// loadUpstreams returns the file's settings, or else the defaults with the one upstream that the flags describe.
func (c *Command) loadUpstreams() (*config.Config, error) {
	describesUpstream := c.Upstream != "" || len(c.Limit) > 0 || len(c.Header) > 0
	switch {
	case c.Config != "" && describesUpstream:
		return nil, errors.New("with --config, the upstreams with their limits and headers belong in the file")
	case c.Config != "":
		return config.Load(c.Config)
	case c.Upstream == "":
		return nil, errors.New("give the URL of an API, or --config; see sluice proxy --help")
	}

	url, err := config.ParseURL(c.Upstream)
	if err != nil {
		return nil, fmt.Errorf("the upstream %w", err)
	}
	limits, limitsErr := cli.ParseLimits(c.Limit)
	header, headerErr := cli.ParseHeaders(c.Header)
	upstream := &config.Upstream{Name: url.Hostname(), URL: url, Header: header}
	if len(limits) > 0 {
		upstream.Limits = []config.UnitLimits{{Unit: quota.Requests, Limits: limits}}
	}
	settings := config.Defaults()
	settings.Upstreams = append(settings.Upstreams, upstream)
	return settings, errors.Join(limitsErr, headerErr)
}
