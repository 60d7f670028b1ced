//go:build slow

package admission

import (
	"net"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/external"
)

func newFixtureOnCluster(t *testing.T, c *external.Cluster) *fixture {
	f := &fixture{TB: t, Interface: c.Client, adminConfig: c.Config()}
	f.routeService = func(to net.Addr) error { return c.RouteService(t.Context(), f.installNamespace, serviceName, 443, to) }
	return f.createObjects()
}

func TestWebhookStartsFromAnySecretOnKubernetes121(t *testing.T) {
	f := newFixtureOnCluster(t, external.Start(t, "1.21.2"))
	testStartupWaitsForMissingSecret(f)
	testOnlyUnusableCAIsReplaced(f)
}

func TestScopeIsPreservedOnUpgradeFromKubernetes129To130(t *testing.T) {
	c := external.Start(t, "1.29.4")
	testManuallySetWebhookScopeIsNeverWidened(newFixtureOnCluster(t, c), func() { c.RestartAPIServer("1.30.3") })
}

func TestWebhookAndPoliciesAreEquivalentWithAllSettings(t *testing.T) {
	// Older API servers can crash if they compile a policy with variables while they evaluate one
	// (kubernetes/kubernetes#135757), and this test does both many times. They inherit this
	// setting, which keeps the two from running in parallel.
	t.Setenv("GOMAXPROCS", "1")
	selectAllRounds := func(rounds [][]*testCase) [][]*testCase { return rounds }
	t.Run("1.30", func(t *testing.T) {
		t.Parallel()
		checkWebhookPolicyEquivalence(newFixtureOnCluster(t, external.Start(t, "1.30.3")), false, selectAllRounds)
	})
	t.Run("1.34", func(t *testing.T) {
		t.Parallel()
		checkWebhookPolicyEquivalence(
			newFixtureOnCluster(t,
				external.Start(t, "1.34.3", "--feature-gates=MutatingAdmissionPolicy=true",
					"--runtime-config=admissionregistration.k8s.io/v1beta1=true")),
			true, selectAllRounds,
		)
	})
	t.Run("built in", func(t *testing.T) {
		t.Parallel()
		checkWebhookPolicyEquivalence(newFixture(t), true, selectAllRounds)
	})
}
