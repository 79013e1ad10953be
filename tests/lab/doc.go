// Package lab runs real Kubernetes on one Linux machine, with the simulated vCenter's VMs as its nodes.
package lab
