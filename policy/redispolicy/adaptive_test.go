package redispolicy_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
)

func TestAnAdaptiveGateCannotBeShared(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"}) // Share fails before it connects
	defer client.Close()
	_, err := redispolicy.Share(client, "api", policy.NewAdaptiveGate(8))
	require.ErrorIs(t, err, redispolicy.ErrNotShareable)
	require.ErrorContains(t, err, `"adaptive gate"`)
	require.ErrorContains(t, err, "chain it beside the shared policy")
}
