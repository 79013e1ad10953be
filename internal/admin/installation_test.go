package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestFlagsAreReadInEachSpelling(t *testing.T) {
	for args, want := range map[string]map[string]string{
		"":                                  nil,
		"node --sysfs=/sys":                 nil,
		"controller --config=/a=b":          {"config": "/a=b"},
		"controller --config /a --failover": {"config": "/a", "failover": "true"},
	} {
		assert.Equal(t, want, controllerFlags(strings.Fields(args)), args)
	}
}

func TestTheNewestControllerWithTheDriversNameIsRead(t *testing.T) {
	pod := func(created int64, args string) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(time.Unix(created, 0))},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Args: strings.Fields("controller " + args)}}},
		}
	}
	pods := []corev1.Pod{pod(1, "--config=/old"), pod(3, "--config=/other --driver-name=other"), pod(2, "--config=/new")}
	for driverName, want := range map[string]string{"": "/other", "other": "/other", "csi.vmdk.dev": "/new", "absent": ""} {
		in := Installation{Options: Options{DriverName: driverName}}
		in.readController(pods)
		assert.Equal(t, want, in.ControllerFlags["config"], driverName)
	}
}
