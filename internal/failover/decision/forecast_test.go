package decision

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

// tests/failover plays the forecasts out. These are pods that failover takes, and that start nowhere all the same.
func TestReleasedPodIsNotForecastToMoveIfItCannot(t *testing.T) {
	for name, c := range map[string]struct {
		loss      Loss
		given     []change
		reason    Reason
		neighbour Verdict
	}{
		"no node can run it, and a power-off evicts it": {LossHungGuest, []change{mode(PowerOff), nowhere}, ReasonNoSpare, Moves},
		"its volume has no PersistentVolume to mark":    {LossDeadHost, []change{with(func(f *Facts) { delete(f.Claims, "va") })}, ReasonUnrecordable, OnYourWord},
	} {
		t.Run(name, func(t *testing.T) {
			policy, f := defaultPolicy, healthy()
			f.Claims = Claims{"va": "default/a", "vb": "default/b"}
			for _, apply := range append(c.given, addPod(testPod("b", "vb"))) {
				apply(&policy, &f)
			}
			outcomes := Forecast(policy, f, c.loss, func(Pod) []corev1.Toleration { return nil })
			assert.Equal(t, Stays, outcomes[0].Verdict)
			assert.Equal(t, c.reason, outcomes[0].Hold.Reason)
			assert.Equal(t, c.neighbour, outcomes[1].Verdict)
		})
	}
}
