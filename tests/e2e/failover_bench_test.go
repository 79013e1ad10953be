//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/mo"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// BenchmarkFailover times the way from the loss of a node to its pods being Ready on another. The lost node also runs a
// crowd of other pods. The chart's values and Kubernetes' timers are the defaults, but for one-pod-tuned.
func BenchmarkFailover(b *testing.B) {
	b.Run("one-pod", powerOffs{runs: 8}.measure)
	b.Run("one-pod-tuned", powerOffs{runs: 5, statusPeriod: 5 * time.Second}.measure)
	b.Run("job", powerOffs{runs: 5, job: true}.measure)
	b.Run("ten-pods", powerOffs{runs: 5, pods: 10}.measure)
	b.Run("leader-lost", powerOffs{runs: 5, leaderLost: true}.measure)
	b.Run("kubelet-stopped", func(b *testing.B) { measureKubeletStops(b, cmp.Or(*failoverRuns, 3)) })
	b.Run("host-lost", func(b *testing.B) { measureHostLosses(b, true) })
	b.Run("host-lost-ha-only", func(b *testing.B) { measureHostLosses(b, false) })
	b.Run("taint-only", powerOffs{runs: 3, taintOnly: true}.measure)
}

// powerOffs sends a workload to and fro between two nodes, by powering off the one that has it.
type powerOffs struct {
	runs int
	// pods is the size of the StatefulSet, 1 unless set.
	pods int32
	// statusPeriod replaces kubelet's default.
	statusPeriod time.Duration
	// job runs a Job instead of the StatefulSet.
	job                   bool
	leaderLost, taintOnly bool
}

func (p powerOffs) labOptions() lab.Options {
	o := lab.Options{Simulator: simulator.Options{Nodes: 4}}
	if p.leaderLost {
		o.Simulator.Nodes = 2
	}
	if p.taintOnly {
		o.Values = "failover: {enabled: false}"
	}
	if p.statusPeriod != 0 {
		o.KubeletConfig = fmt.Sprintf("nodeStatusUpdateFrequency: %s\nnodeStatusReportFrequency: 5m\n", p.statusPeriod)
	}
	return o
}

func (p powerOffs) measure(b *testing.B) {
	s := newSeries(b, p.labOptions())
	pair := s.workers()
	if p.leaderLost {
		pair = []string{"node-1", "node-2"}
	}
	node, receiver := pair[0], pair[1]
	claims := p.startWorkload(s, node, receiver)
	moments := s.moments(cmp.Or(*failoverRuns, p.runs), cmp.Or(p.statusPeriod, defaultStatusPeriod))

	for run, moment := range moments {
		s.RunningCrowd(pair...)
		writers := s.WaitAllWriting(claims...)
		require.Len(b, s.Sim.VM(node).Disks, len(claims))
		if p.leaderLost {
			s.gatherLeaders(node)
		}
		if p.job {
			// The Job controller holds a replacement back until the failed pod is 10 s old.
			time.Sleep(time.Until(s.WaitReady(writers[0].Pod).CreationTimestamp.Add(11 * time.Second)))
		}
		timeline := s.recordTimeline(writers...)
		s.waitStatusReport(receiver)
		time.Sleep(moment)
		start := time.Now()
		s.eachVM(s.Sim.PowerOff, node)
		if p.taintOnly {
			s.Kubectl("taint", "node", node, outOfServiceTaint)
		}
		timeline.finish(s.Cluster)
		s.add(timeline.since(start))
		if len(claims) > 1 {
			b.Logf("the receiving VM got %d reconfigure tasks", s.reconfiguresSince(start, receiver))
		}

		s.ExpectReplaced(writers...)
		s.Verify(claims...)
		s.RequireOneReplacementEach()
		if run < len(moments)-1 {
			node, receiver = receiver, node
			p.prepareNextRun(s, node, receiver, claims)
		}
	}
	s.report()
}

func (p powerOffs) startWorkload(s *series, node, receiver string) (claims []string) {
	workload := placed("db", node, receiver)
	if p.job {
		return s.Job(workload)
	}
	workload.Replicas = p.pods
	return s.StatefulSet(workload)
}

// prepareNextRun brings back the node that was lost last, which receives the pods next.
func (p powerOffs) prepareNextRun(s *series, node, receiver string, claims []string) {
	s.eachVM(s.Sim.PowerOn, receiver)
	if p.taintOnly {
		s.Kubectl("taint", "node", receiver, outOfServiceTaint+"-")
	}
	if p.job {
		// A Job's back-off doubles with each pod that it loses, so each run has a fresh one.
		old := s.WaitWriting(claims[0])
		s.ExpectReplaced(old)
		s.Kubectl("delete", "job", "db", "--cascade=foreground")
		p.startWorkload(s, node, receiver)
		require.Equal(s.b, node, s.WaitNewWriter(old).Node)
	}
	s.waitRejoined(receiver)
	require.NoError(s.b, s.WaitDriver(s.Context()))
}

// reconfiguresSince counts the reconfigure tasks that a VM has been sent since a moment.
func (c *Cluster) reconfiguresSince(moment time.Time, vm string) (count int) {
	c.T.Helper()
	ctx := c.Context()
	vCenter, err := c.Sim.Connect(ctx, c.Sim.AdminURL())
	require.NoError(c.T, err)
	var manager mo.TaskManager
	require.NoError(c.T, vCenter.RetrieveOne(ctx, *vCenter.ServiceContent.TaskManager, []string{"recentTask"}, &manager))
	var tasks []mo.Task
	require.NoError(c.T, vCenter.Retrieve(ctx, manager.RecentTask, []string{"info"}, &tasks))
	require.NoError(c.T, vCenter.Logout(ctx))
	for _, task := range tasks {
		if info := task.Info; info.Name == "ReconfigVM_Task" && info.EntityName == vm && info.QueueTime.After(moment) {
			count++
		}
	}
	return count
}

// measureKubeletStops lets its runs wait out their evictions side by side. Each has two nodes of its own,
// and they are far enough apart that one failover is over before the next begins.
func measureKubeletStops(b *testing.B, runs int) {
	// Two nodes that are not lost run the controller's replicas.
	s := newSeries(b, lab.Options{Simulator: simulator.Options{Nodes: runs + max(runs, 2)}})
	lost := s.workers()[:runs]
	spare := slices.DeleteFunc(s.Nodes(), func(n *lab.Node) bool { return slices.Contains(lost, n.Name) })
	var claims []string
	for i, node := range lost {
		claims = append(claims, s.Deployment(placed("web-"+node, node, spare[i].Name))...)
	}
	s.RunningCrowd(lost...)
	timelines, stops := make([]*timeline, runs), make([]time.Time, runs)
	for i, writer := range s.WaitAllWriting(claims...) {
		if i > 0 {
			time.Sleep(2 * defaultStatusPeriod)
		}
		require.Equal(b, lost[i], writer.Node)
		s.ExpectReplaced(writer)
		timelines[i] = s.recordTimeline(writer)
		time.Sleep(time.Duration(s.random.Int64N(int64(defaultStatusPeriod))))
		stops[i] = time.Now()
		require.NoError(b, s.Node(writer.Node).StopKubelet())
	}
	var totals []float64
	for i, timeline := range timelines {
		timeline.finish(s.Cluster)
		s.add(timeline.since(timeline.graceEnds))
		totals = append(totals, timeline.since(stops[i])[phaseReady])
	}
	s.Verify(claims...)
	s.report()
	b.ReportMetric(medianSeconds(totals), "from-stop-median-s")
	b.ReportMetric(slices.Max(totals), "from-stop-max-s")
}
