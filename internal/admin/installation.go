// Package admin is the administrator's commands: doctor with its self-test, volumes and import.
//
// Each command first reads vCenter and Kubernetes into plain values. Pure functions then turn those
// into findings, rows or manifests. Nothing here writes to Kubernetes.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// The chart's defaults.
const (
	DefaultNamespace = "vmdk-csi"
	defaultSecret    = "vmdk-csi-config"
	defaultConfig    = "/etc/vmdk-csi/csi-vsphere.conf"
)

// Options say where the driver is installed. What they leave out is read from the controller's pod.
type Options struct {
	// Kube is nil without a cluster.
	Kube kubernetes.Interface
	// Namespace is the driver's.
	Namespace  string
	DriverName string
	// ConfigFile, or else Secret, as NAMESPACE/NAME, holds the vSphere configuration.
	ConfigFile, Secret string
	// FlagsFor are the flags, by program, that a suggested command needs to reach the same cluster.
	FlagsFor map[string][]string
	// Progress takes a line for each step of long work.
	Progress io.Writer
}

// Installation is the driver in one cluster, which may be yet to be installed.
type Installation struct {
	Options
	// flags are those of the installed controller, by name. They are nil if none was found.
	flags map[string]string
	// mounted is the Secret behind the installed controller's configuration file.
	mounted string
	// caFile is a temporary copy of the CA in the Secret.
	caFile string
}

// Find looks for the installed controller. It does without one, and without a cluster that answers:
// whatever needs the cluster says so itself. The caller closes the result.
func Find(ctx context.Context, o Options) *Installation {
	in := &Installation{Options: o}
	if o.Kube != nil {
		if pods, err := o.Kube.CoreV1().Pods(o.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=controller"}); err == nil {
			in.flags, in.mounted = readController(pods.Items, o.DriverName)
		}
	}
	in.DriverName = cmp.Or(o.DriverName, in.flags["driver-name"], driver.DefaultName)
	return in
}

// Close removes the installation's temporary file.
func (in *Installation) Close() {
	if in.caFile != "" {
		_ = os.Remove(in.caFile)
	}
}

// readController takes the newest pod, which has the settings of a rollout that is stuck.
func readController(pods []corev1.Pod, driverName string) (flags map[string]string, secret string) {
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, pod := range pods {
		for _, container := range pod.Spec.Containers {
			flags := controllerFlags(container.Args)
			if flags["config"] != "" && (driverName == "" || driverName == cmp.Or(flags["driver-name"], driver.DefaultName)) {
				return flags, secretAt(pod, container, path.Dir(flags["config"]))
			}
		}
	}
	return nil, ""
}

func controllerFlags(args []string) map[string]string {
	if len(args) == 0 || args[0] != "controller" {
		return nil
	}
	flags, last := map[string]string{}, ""
	for _, arg := range args[1:] {
		flag, isFlag := strings.CutPrefix(arg, "--")
		name, value, hasValue := strings.Cut(flag, "=")
		switch {
		case !isFlag:
			flags[last] = arg
		case hasValue:
			flags[name] = value
		default:
			flags[name], last = "true", name
		}
	}
	return flags
}

func secretAt(pod corev1.Pod, container corev1.Container, dir string) string {
	for _, mount := range container.VolumeMounts {
		for _, volume := range pod.Spec.Volumes {
			if path.Clean(mount.MountPath) == dir && volume.Name == mount.Name && volume.Secret != nil {
				return volume.Secret.SecretName
			}
		}
	}
	return ""
}

func (in *Installation) topologyKeys() []string {
	return strings.FieldsFunc(in.flags["topology-keys"], func(r rune) bool { return r == ',' })
}

// loadConfig returns the configuration and says where it was. In the controller's pod that is the
// mounted file, since the controller may not read Secrets.
func (in *Installation) loadConfig(ctx context.Context) (cfg *config.Config, source string, err error) {
	inPod := cmp.Or(in.flags["config"], defaultConfig)
	_, notInPod := os.Stat(inPod)
	switch {
	case in.ConfigFile != "" || in.Secret == "" && notInPod == nil && os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		source = cmp.Or(in.ConfigFile, inPod)
		cfg, err = config.Load(source)
	case in.Kube == nil:
		return nil, "", errors.New("there is no kubeconfig by which to read the vSphere configuration from the cluster; give --config FILE or --kubeconfig FILE")
	default:
		secret := cmp.Or(in.Secret, in.Namespace+"/"+cmp.Or(in.mounted, defaultSecret))
		source = "Secret " + secret
		cfg, err = in.readSecret(ctx, secret, path.Base(inPod))
	}
	if err == nil {
		err = cluster.CompleteID(ctx, in.Kube, cfg, source)
	}
	return cfg, source, err
}

func (in *Installation) readSecret(ctx context.Context, fullName, key string) (*config.Config, error) {
	namespace, name, ok := strings.Cut(fullName, "/")
	if !ok {
		return nil, fmt.Errorf("--secret is %q; write NAMESPACE/NAME", fullName)
	}
	secret, err := in.Kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the vSphere configuration from Secret %s: %w; give --config FILE, --secret NAMESPACE/NAME or --driver-namespace NAME", fullName, err)
	}
	keys := slices.Sorted(maps.Keys(secret.Data))
	if !slices.Contains(keys, key) {
		files := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return path.Ext(key) != ".conf" })
		if len(files) != 1 {
			return nil, fmt.Errorf("the Secret %s has neither the key %s nor just one that ends in .conf; it has %q", fullName, key, keys)
		}
		key = files[0]
	}
	cfg, err := config.Parse(fullName+"/"+key, secret.Data[key])
	if err != nil {
		return nil, err
	}
	// ca-file is a path in the pod.
	if ca, ok := secret.Data[path.Base(cfg.VCenter.CAFile)]; ok {
		file, err := os.CreateTemp("", "vmdk-csi-ca-*.pem")
		if err != nil {
			return nil, err
		}
		in.Close()
		in.caFile, cfg.VCenter.CAFile = file.Name(), file.Name()
		_, err = file.Write(ca)
		return cfg, errors.Join(err, file.Close())
	}
	return cfg, nil
}

// connect logs in once. The session outlasts ctx, for cleaning up, until logout is called.
func connect(ctx context.Context, cfg *config.Config, o vsphere.Options) (_ *vsphere.Client, logout func(), _ error) {
	vc := vsphere.New(cfg, o)
	session, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		vc.Run(session)
	}()
	logout = func() {
		cancel()
		<-done
	}
	if err := vc.WaitConnected(ctx); err != nil {
		logout()
		return nil, nil, err
	}
	return vc, logout, nil
}

// open is how a command starts that cannot do without vCenter.
func (in *Installation) open(ctx context.Context) (_ *vsphere.Client, logout func(), _ error) {
	cfg, _, err := in.loadConfig(ctx)
	if err != nil {
		return nil, nil, err
	}
	in.say("Connecting to vCenter %s as cluster-id %q", cfg.VCenter.Host, cfg.ClusterID)
	return connect(ctx, cfg, vsphere.Options{})
}
