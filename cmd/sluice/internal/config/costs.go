package config

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/quota"
)

// These bound what a client's header can make the scheduler keep.
const (
	maxCosts    = 8
	maxUnitName = 64
)

var errNotCosts = errors.New(`must be like "5" or "tokens=1200, requests=2", with whole numbers from 0`)

// ParseCosts reads what a request costs. A number with no unit is in requests.
func ParseCosts(text string) ([]quota.Cost, error) {
	if strings.Count(text, ",") >= maxCosts {
		return nil, fmt.Errorf("must have at most %d units", maxCosts)
	}
	var costs []quota.Cost
	for part := range strings.SplitSeq(text, ",") {
		unit, number, hasUnit := strings.Cut(part, "=")
		if !hasUnit {
			unit, number = quota.Requests, part
		}
		unit = strings.TrimSpace(unit)
		n, err := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
		// A bare number after a comma is refused, since it is more likely the rest of "tokens=1,200".
		strayNumber := !hasUnit && len(costs) > 0
		if cmp.Or(err, checkUnit(unit)) != nil || n < 0 || strayNumber {
			return nil, errNotCosts
		}
		costs = append(costs, quota.Cost{Unit: unit, N: n})
	}
	return costs, nil
}

func checkUnit(unit string) error {
	if quota.SameUnit(unit, "") || len(unit) > maxUnitName {
		return fmt.Errorf("a unit needs a name of up to %d bytes, such as tokens", maxUnitName)
	}
	return nil
}
