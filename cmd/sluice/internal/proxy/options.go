package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/quota"
)

// maxTenantName bounds what a client's header can make the scheduler keep and the status page show.
const maxTenantName = 128

// requestOptions is what a request's Sluice-* headers ask for.
type requestOptions struct {
	priority int
	tenant   string
	costs    []quota.Cost
}

// takeOptions reads a request's Sluice-* headers, and removes them. An unknown one is an error, since a misspelt cost
// would otherwise go uncounted.
func takeOptions(header http.Header) (requestOptions, error) {
	var options requestOptions
	for name, values := range header {
		option, isOurs := strings.CutPrefix(strings.TrimPrefix(name, "X-"), "Sluice-")
		if !isOurs {
			continue
		}
		delete(header, name)
		if err := options.set(option, strings.Join(values, ",")); err != nil {
			return options, fmt.Errorf("the header %s %w", name, err)
		}
	}
	return options, nil
}

func (o *requestOptions) set(option, value string) (err error) {
	switch {
	case value == "", option == "Token": // a token that is not needed here must still not be passed on
	case option == "Priority":
		o.priority, err = strconv.Atoi(value)
		if err != nil {
			return errors.New("must be a whole number, such as 10 or -1")
		}
	case option == "Tenant":
		o.tenant = config.TenantName(value)
		if len(o.tenant) > maxTenantName {
			return fmt.Errorf("must have at most %d bytes", maxTenantName)
		}
	case option == "Cost", option == "Costs":
		o.costs, err = config.ParseCosts(value)
	default:
		return errors.New("is unknown; the proxy reads Sluice-Priority, Sluice-Tenant, Sluice-Cost and Sluice-Token")
	}
	return err
}
