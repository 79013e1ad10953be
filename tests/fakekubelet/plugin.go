package fakekubelet

import (
	"bytes"
	"context"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// Connect points the kubelet at a plugin's socket, and waits until the plugin answers.
func (k *Kubelet) Connect(t testing.TB, socket string) {
	t.Helper()
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second},
			MinConnectTimeout: time.Minute,
		}))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	k.Node = csi.NewNodeClient(conn)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = k.Node.NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{}, grpc.WaitForReady(true))
	require.NoError(t, err)
}

// RunPlugin runs `vmdk-csi node` until kill is called or the test ends, and connects to it. A failed test shows its log.
func (k *Kubelet) RunPlugin(t testing.TB, binary string, flags ...string) (pid int, kill func()) {
	t.Helper()
	socket := filepath.Join(k.Dir, "csi.sock")
	var log bytes.Buffer
	cmd := exec.Command(binary, append([]string{"node", "--endpoint=unix://" + socket}, flags...)...)
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(func() {
		kill()
		if t.Failed() {
			t.Logf("the node plugin's log:\n%s", &log)
		}
	})
	k.Connect(t, socket)
	return cmd.Process.Pid, kill
}
