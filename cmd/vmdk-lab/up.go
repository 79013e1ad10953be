package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
)

const (
	defaultLab = "default"
	// detachedVariable marks the copy of `up` that stays behind, and readyLine is its last word to the first.
	detachedVariable = "VMDK_LAB_DETACHED"
	readyLine        = "\x00ready"
)

func upCommand(name *string) *cobra.Command {
	var o lab.Options
	var valuesFile string
	var losses lossFlags
	var vCenters int
	command := &cobra.Command{
		Use:   "up",
		Short: "Start Kubernetes with the driver and a simulated vCenter, and leave it running",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkVCenters(vCenters); err != nil {
				return err
			}
			if most := lab.MaxNodes / vCenters; o.Simulator.Nodes < 1 || o.Simulator.Nodes > most {
				return fmt.Errorf("--nodes must be from 1 to %d", most)
			}
			if err := losses.apply(&o.Simulator); err != nil {
				return err
			}
			if vCenters > 1 {
				o = o.InTwoSites()
			}
			if os.Getenv(detachedVariable) == "" {
				return detach(cmd.Context())
			}
			if valuesFile != "" {
				values, err := os.ReadFile(valuesFile)
				if err != nil {
					return err
				}
				o.Values = string(values)
			}
			var failure error
			code, err := lab.RunSandboxed(cmd.Context(), *name, func(s *lab.Sandbox) int {
				failure = serveLab(cmd.Context(), s, *name, o)
				return 0
			})
			if code != 0 && err == nil {
				os.Exit(code)
			}
			return errors.Join(err, failure)
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.Simulator.Nodes, "nodes", 3, "number of nodes in each vCenter")
	addVCentersFlag(command, &vCenters)
	flags.DurationVar(&o.Simulator.TaskLatency, "task-latency", 2*time.Second, "how long a vCenter task takes")
	flags.DurationVar(&o.Simulator.RTT, "rtt", 20*time.Millisecond, "round trip to vCenter")
	flags.StringVar(&valuesFile, "values", "", "a file of chart values")
	flags.BoolVar(&o.NoDriver, "no-driver", false, "make the driver's namespace and Secret, but do not install it")
	losses.addTo(command)
	return command
}

// detach runs this command again in a session of its own, and relays its output until the lab is ready.
func detach(ctx context.Context) error {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), detachedVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	// An interrupt stops the lab only while it starts.
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if lines.Text() == readyLine {
			return nil
		}
		fmt.Println(lines.Text())
	}
	return errors.Join(errors.New("the lab did not start"), cmd.Wait())
}

// serveLab runs inside the sandbox, whose end takes the lab with it.
func serveLab(ctx context.Context, s *lab.Sandbox, name string, o lab.Options) error {
	fmt.Println("Starting the cluster")
	l, err := s.Start(ctx, o)
	if err != nil {
		fmt.Println(l.Diagnose(ctx, filepath.Join(l.Repository(), "dist", "lab", name), ""))
		return err
	}
	kubeconfig, config := filepath.Join(s.Dir, "kubeconfig"), filepath.Join(s.Dir, "csi-vsphere.conf")
	if err := errors.Join(l.Expose(kubeconfig, config), l.TakeOrders()); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(l.LogDir, "lab.log"))
	if err != nil {
		return err
	}
	fmt.Printf(`The lab is up. Its logs are in %s. Try:

%s
Only the lab's pods can reach the vCenter that its Secret names, so give doctor, volumes and import that --config.
%s
`, l.LogDir, firstSteps(name, kubeconfig, config, s.Assets.Programs, o), readyLine)
	// Nobody reads the pipe from here on.
	if err := errors.Join(unix.Dup2(int(log.Fd()), unix.Stdout), unix.Dup2(int(log.Fd()), unix.Stderr)); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// firstSteps gives the commands to try in a new lab.
func firstSteps(name, kubeconfig, config string, programs map[string]string, o lab.Options) string {
	flag, variable, install := "", "", ""
	if name != defaultLab {
		flag, variable = " --name "+name, " LAB="+name
	}
	if o.NoDriver {
		install = fmt.Sprintf("  %s install vmdk-csi deploy/chart -n %s --set %s\n", shellQuote(programs["helm"]), lab.DriverNamespace, shellQuote(o.Overrides()))
	}
	return fmt.Sprintf(`  export KUBECONFIG=%s PATH=%s:"$PATH"
%s  kubectl apply -f deploy/examples/storageclass.yaml -f deploy/examples/statefulset.yaml
  kubectl get pods -o wide
  bin/vmdk-csi doctor --config %s
  bin/vmdk-lab power off node-1%s
  bin/vmdk-lab violations%s
  make lab-down%s
`, shellQuote(kubeconfig), shellQuote(filepath.Dir(programs["kubectl"])), install, shellQuote(config), flag, flag, variable)
}

func shellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
