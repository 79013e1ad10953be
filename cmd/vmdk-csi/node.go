package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/pkg/node"
)

func nodeCommand() *cobra.Command {
	var (
		server               driver.Options
		options              node.Options
		topologyKeys         []string
		nodeName, kubeconfig string
	)
	cmd := &cobra.Command{Use: "node", Short: "Serve the CSI Node service", Args: cobra.NoArgs}
	name := driverNameFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&server.Endpoint, "endpoint", "", "socket to serve CSI on, as unix://PATH (required)")
	flags.StringVar(&server.HTTPEndpoint, "http-endpoint", "", "address for /healthz, /readyz and /metrics (default: none)")
	flags.StringVar(&server.RegistrationDir, "registration-dir", "", "kubelet's plugins_registry directory (default: do not register)")
	flags.StringVar(&server.KubeletEndpoint, "kubelet-endpoint", "", "path of the socket as kubelet sees it (default: that of --endpoint)")
	flags.StringVar(&options.Sysfs, "sysfs", "/sys", "where sysfs is mounted")
	flags.Int64Var(&options.MaxVolumes, "max-volumes-per-node", node.DefaultMaxVolumes, "most volumes that the scheduler may put on this node")
	flags.DurationVar(&options.TrimPeriod, "trim-period", 0, "how often each mounted volume hands its free space back to the datastore, such as 168h (default: never)")
	flags.StringSliceVar(&topologyKeys, "topology-keys", nil, "labels of this Node that make up its zone")
	flags.StringVar(&nodeName, "node-name", "", "name of this Node, for --topology-keys")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig file, for --topology-keys (default: the pod's service account)")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if server.Endpoint == "" {
			return errors.New("--endpoint is required, as unix://PATH")
		}
		if len(topologyKeys) > 0 {
			nodes, err := nodeClient(kubeconfig, nodeName)
			if err != nil {
				return err
			}
			if options.Topology, err = node.TopologyFromLabels(nodes, nodeName, topologyKeys); err != nil {
				return fmt.Errorf("--topology-keys: %w", err)
			}
		}
		server.Metrics = prometheus.NewRegistry()
		options.DriverName, options.Metrics = *name, server.Metrics
		service, err := node.New(options)
		if err != nil {
			return err
		}
		server.Name, server.Version, server.Node = *name, version, service
		server.Topology = options.Topology != nil
		ctx, stop := context.WithCancel(cmd.Context())
		var trimming sync.WaitGroup
		trimming.Go(func() { service.Run(ctx) })
		defer trimming.Wait()
		defer stop()
		return driver.Serve(ctx, server)
	}
	return cmd
}

func nodeClient(kubeconfig, nodeName string) (corev1.NodeInterface, error) {
	if nodeName == "" {
		return nil, errors.New("--topology-keys needs --node-name")
	}
	cfg, err := kubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	if cfg == nil {
		return nil, errors.New("--topology-keys needs Kubernetes: run in a pod, or give --kubeconfig")
	}
	client, err := corev1.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	return client.Nodes(), nil
}
