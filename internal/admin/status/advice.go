package status

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/failover/decision"
)

// This file has the words for each reason: what to do about a hold now, and what to change so that there will be none.

// advice is a sentence, and the arguments of a command for it if there is one.
type advice struct {
	text    string
	command []string
}

func advise(text string, command ...string) advice { return advice{text, command} }

// remedyFor is for a hold that is in force.
func (r reading) remedyFor(reason decision.Reason, f decision.Facts) advice {
	powerOff := func(text string) advice { return advise(text, "govc", "vm.power", "-off", "-vm.uuid", f.NodeID) }
	switch reason {
	case decision.ReasonOff:
		return advise("Set the chart's failover.enabled=true.")
	case decision.ReasonDryRun:
		return advise("Set the chart's failover.dryRun=false.")
	case decision.ReasonPaused:
		return advise("Resume it.", "kubectl", "annotate", "csidriver", r.in.DriverName, decision.SettingKey+"-")
	case reasonNoLeader:
		return advise("See why the controller's pods do not run, or cannot renew their Lease.", "kubectl", "get", "pods", "--namespace", r.in.Namespace, "--output", "wide")
	case reasonUnpublished:
		return advise("The controller is older than this command, or its log says why it cannot write. The Events have the holds.",
			"kubectl", "get", "events", "--all-namespaces", "--field-selector", "source=vmdk-csi-failover")
	case decision.ReasonOptedOut:
		if f.OptedOut {
			return advise("Remove the node's label.", "kubectl", "label", "node", f.Name, decision.SettingKey+"-")
		}
		return advise("Take the opt-out away. A pod that only has the annotation also moves once the VM is off.")
	case decision.ReasonNotReplaced, decision.ReasonOtherStorage, decision.ReasonWaitMode, decision.ReasonMajority, decision.ReasonSuspended:
		return powerOff("If the node will not be back soon, power its VM off.")
	case decision.ReasonKubeletAlive, decision.ReasonPartition:
		return powerOff("Mend the node or the network. Power the VM off only if it is really lost.")
	case decision.ReasonEviction, decision.ReasonKubeletWait, decision.ReasonDelay, decision.ReasonOneAtATime, decision.ReasonPodGone:
		if f.VM == decision.VMRunning {
			return powerOff("Wait, or power the VM off.")
		}
		return advise("Wait.")
	case decision.ReasonLocks:
		return advise("Wait a minute.")
	case decision.ReasonShared:
		return advise("See why the other pod stays.")
	case decision.ReasonNoSpare:
		return advise("Add or uncordon a node that can run the pods.", "kubectl", "get", "nodes")
	case decision.ReasonPinned:
		return advise("Delete the VM's snapshots, unless a backup is using them. This lists them:", "govc", "snapshot.tree", "-vm.uuid", f.NodeID)
	case decision.ReasonUnreachable:
		// No command is offered, since the operator's word must follow a look at the host.
		return advise("Bring the host back, or follow docs/host-down.md.")
	case decision.ReasonVCenter:
		return advise("Restore the controller's access to vCenter. Failover goes on by itself then.")
	case decision.ReasonMissing:
		return advise("If the VM exists, give the vCenter account its role on it.")
	case decision.ReasonAmbiguous:
		return advise("Give a copy of the VM another UUID. A new VM under the Node's name needs only its node plugin.")
	case decision.ReasonSharedVM:
		return advise("Delete the Node that is no longer in use.")
	case decision.ReasonNoDisks:
		return advise("Make sure that this is the node's VM. If it is, and is off, give the node the out-of-service taint.")
	case decision.ReasonPodNotGone:
		return advise("Mend what should remove the pod's finalizers.")
	}
	return advise("Mend what the message names. Failover keeps trying.", "kubectl", "describe", "node", f.Name)
}

// changeFor is for a hold that a loss would bring. Where the words leave the pod's name out, workloads share one entry of the table.
func (r reading) changeFor(h decision.Hold, f decision.Facts, p decision.Pod) (why string, _ advice) {
	powerOffMode := advise("Have a hung node's VM powered off: set the chart's failover.unresponsiveNode=power-off.")
	if f.Mode != "" {
		powerOffMode = advise("Have this node's VM powered off when it hangs.", "kubectl", "label", "--overwrite", "node", f.Name, decision.ModeLabel+"="+string(decision.PowerOff))
	}
	switch h.Reason {
	case decision.ReasonOff:
		why = "failover is off"
	case decision.ReasonDryRun:
		why = "failover is a dry run"
	case decision.ReasonPaused:
		why = "failover is paused"
	case decision.ReasonPinned:
		why = "the VM of " + f.Name + " has a snapshot, and a disk that it covers cannot leave"
	case decision.ReasonNoSpare:
		why = "no other node would be Ready and schedulable, have the node plugin, and fit the pod's tolerations, node affinity and zones"
	case decision.ReasonOptedOut:
		return r.optOutChange(h.Cause, f, p)
	case decision.ReasonNotReplaced:
		why = "the old pod may still run, and Kubernetes promises that only one copy does"
		if p.ChosenBy == decision.ChosenByPod {
			return why, advise("Its annotation " + decision.SettingKey + " means nothing as it is. Set it to true in the pod template.")
		}
		return why, advise("For a database, set the chart's failover.unresponsiveNode=power-off. If the old copy may run on without its disk, opt it in:",
			"kubectl", "annotate", "--overwrite", "namespace", p.Namespace, decision.SettingKey+"=true")
	case decision.ReasonEviction:
		return "the pod tolerates " + corev1.TaintNodeUnreachable + " for ever, so Kubernetes never evicts it", advise("Give that toleration a tolerationSeconds.")
	case decision.ReasonOtherStorage:
		why = "the pod can also write to storage that cannot be fenced, such as a file share or another driver's volume"
		return why, advise("Set readOnly on that volume in the pod template. Otherwise only a power-off moves it, which failover.unresponsiveNode=power-off does for a hung guest.")
	case decision.ReasonWaitMode:
		return fmt.Sprintf("the node's mode is %q, which leaves a running VM alone", f.ModeUnder(r.policy)), powerOffMode
	case decision.ReasonShared:
		return "the pod shares a volume with a pod that stays", advise("Make the change for that pod.")
	case decision.ReasonMajority:
		return "a power-off of " + f.Name + " could cost the control plane its majority", advise("Keep the pod off the control plane, or have three such nodes up.")
	case decision.ReasonPartition:
		return "more than half of the nodes would be Not Ready, which looks like a network fault", advise("Bring the other nodes back, and spread the VMs over more hosts.")
	case decision.ReasonNoDisks, decision.ReasonUnrecordable:
		return "an in-tree volume is not registered, or has no claim", advise("Run doctor, which says why, and give each such volume a PersistentVolume and a claim.")
	case decision.ReasonNoPlugin:
		return "the node plugin has not registered on " + f.Name, advise("See whether its pod runs there.", "kubectl", "get", "pods", "--namespace", r.in.Namespace, "--field-selector", "spec.nodeName="+f.Name)
	case decision.ReasonNoOwner:
		return "the pod has no owner, so nothing would replace it", advise("Run it from a StatefulSet or a Deployment.")
	case decision.ReasonNoHA:
		return "vSphere HA does not protect the VM, so the pod waits until you say that the host is off", advise("Turn HA on in the VM's cluster, and give the VM a restart priority other than Disabled.")
	case decision.ReasonNoCatch:
		return "failover leaves a VM alone that vSphere HA has restarted", advise("Set the chart's failover.atHARestart=true.")
	default:
		why = h.Message
	}
	return why, r.remedyFor(h.Reason, f)
}

// optOutChange is for a pod that cause keeps in place, or that its node's label does if there is no cause.
func (r reading) optOutChange(cause *decision.Pod, f decision.Facts, p decision.Pod) (why string, _ advice) {
	if cause == nil {
		return "node " + f.Name + " has the label " + decision.SettingKey + "=false", r.remedyFor(decision.ReasonOptedOut, f)
	}
	who := "the pod"
	if cause.UID != p.UID {
		who = "pod " + cause.String() + " spares its whole node, since it"
	}
	if cause.StaysPut {
		return who + " tolerates " + corev1.TaintNodeOutOfService + " for ever", advise("Remove that toleration from the pod template, or give it a tolerationSeconds.")
	}
	where := cause.ChosenBy
	if where == decision.ChosenByPod {
		where = "its pod template"
	}
	return who + " has opted out", advise("Remove " + decision.SettingKey + "=false from " + where + ".")
}
