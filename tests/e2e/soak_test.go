//go:build e2e && soak

package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

var (
	soakMinutes = flag.Int("soak-minutes", 30, "how long TestSoak begins new losses")
	soakSeed    = flag.Uint64("soak-seed", 1, "seed of TestSoak's losses")
)

const soakNodes = 4

// A soak loses one node after another, each time beside some other trouble, and lets the cluster heal in between.
type soak struct {
	*Cluster
	dice   *rand.Rand
	claims []string
	job    Workload
	// jobClaim is among claims.
	jobClaim string
}

func TestSoak(t *testing.T) {
	t.Log("seed", *soakSeed)
	s := newSoak(t)
	losses := 0
	for end := time.Now().Add(time.Duration(*soakMinutes) * time.Minute); time.Now().Before(end); losses++ {
		s.round()
	}
	records := 0
	for _, claim := range s.claims {
		records += len(s.Written(claim))
	}
	t.Logf("soak: %d losses, %d records acknowledged and read back", losses, records)
}

func newSoak(t *testing.T) *soak {
	s := &soak{dice: rand.New(rand.NewPCG(*soakSeed, 0))}
	o := underHA(lab.Options{Simulator: simulator.Options{Nodes: soakNodes}, Values: "failover: {powerOffDelay: 5s, rebootInterval: 10m}"})
	o.Simulator.BootTime = 20 * time.Second
	o.Simulator.Assumptions = simulator.Assumptions{
		BootingGuestsReleaseDisks: s.dice.IntN(3) > 0, LostHostShowsEarly: s.dice.IntN(2) > 0, LostHostTasksWait: s.dice.IntN(2) > 0,
		HAChangesTheReference: s.dice.IntN(3) == 0, VMotionChangesBootTime: s.dice.IntN(2) > 0,
	}
	// Each VM has a host of its own, and HA restarts it on the one that is spare.
	for n := range soakNodes + 1 {
		o.Simulator.Hosts = append(o.Simulator.Hosts, simulator.HostSpec{Name: soakHost(n)})
	}
	s.Cluster = Exclusive(t, o)
	s.Sim.Grant(simulator.PowerOff)
	s.Sim.Grant(simulator.PowerOn)
	s.Kubectl("annotate", "namespace", s.Namespace, failover.SettingKey+"=true")

	quick := evictedAfter(taintLag)
	s.job = Workload{Name: "job", Edit: quick}
	s.jobClaim = s.Job(s.job)[0]
	s.claims = slices.Concat([]string{s.jobClaim}, s.StatefulSet(Workload{Name: "db", Replicas: 3, Edit: quick}),
		s.Deployment(Workload{Name: "web", Edit: quick, Volumes: []Volume{{}, {Name: "raw", Block: true}}}))
	return s
}

func soakHost(n int) string { return fmt.Sprintf("host-%d", n+1) }

func pickOne[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

func (s *soak) round() {
	before := s.WaitAllWriting(s.claims...)
	node, loss, trouble := pickOne(s.dice, before).Node, pickOne(s.dice, soakLosses), pickOne(s.dice, soakTroubles)
	mode, lasts := pickOne(s.dice, []string{"detach", "power-off", "reboot"}), time.Duration(5+s.dice.IntN(90))*time.Second
	s.Step("%s (%s) suffers %s for %s, beside %s", node, mode, loss.name, lasts, trouble.name)
	s.Kubectl("label", "--overwrite", "node", node, failover.ModeLabel+"="+mode)

	endTrouble := trouble.begin(s, node)
	endLoss := loss.begin(s, node)
	time.Sleep(lasts / 2)
	endTrouble()
	time.Sleep(lasts / 2)
	victims := slices.DeleteFunc(slices.Clone(before), func(r Report) bool { return r.Node != node || loss.harmless })
	for _, was := range victims {
		if loss.moves && (!loss.graceful || was.Claim != s.jobClaim) {
			s.WaitReport(was.Claim, "is written off "+node, func(r Report) bool { return r.Error == "" && r.Node != node })
		}
	}
	endLoss()
	s.converge(node, slices.ContainsFunc(victims, func(r Report) bool { return r.Claim == s.jobClaim }))

	for _, was := range before {
		if !slices.Contains(victims, was) {
			require.Equal(s.T, was.Writer, s.WaitWriting(was.Claim).Writer, "%s was disturbed on the healthy %s", was.Pod, was.Node)
			s.assertNoFailedWrites(was)
		}
	}
	s.Verify(s.claims...)
	if loss.abandons {
		s.takeAbandoned()
	}
	require.Empty(s.T, s.Sim.Violations())
}

// converge does what an operator would, and no more: it powers on a VM that has stayed off.
func (s *soak) converge(node string, jobWasHit bool) {
	s.Eventually(node+" runs, and its kubelet renews its Lease", func() error {
		if s.Sim.VM(node).Power == types.VirtualMachinePowerStatePoweredOff {
			return cmp.Or(s.Sim.PowerOn(node), Expect(false, "it has just been powered on"))
		}
		lease, err := s.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(s.Context(), node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return Expect(time.Since(lease.Spec.RenewTime.Time) < 2*time.Second, "it last did at %v", lease.Spec.RenewTime)
	})
	for _, n := range s.Nodes() {
		s.waitRejoined(n.Name)
	}
	require.NoError(s.T, s.WaitDriver(s.Context()))
	if jobWasHit {
		// A Job's pod that is lost in place fails its Job, and each replacement doubles the back-off.
		s.Kubectl("delete", "job", s.job.Name, "--cascade=foreground")
		s.Job(s.job)
	}
	s.Eventually("each claim has one attachment, and no pod is on its way out", func() error {
		pods := s.listPods(s.Namespace, "")
		leaving := slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || !IsReady(&p) })
		return Expect(len(s.Attachments()) == len(s.claims) && !leaving, "there are %d attachments and %d pods", len(s.Attachments()), len(pods))
	})
}
