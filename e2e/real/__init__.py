"""`hack/real`: the installed chart on guests with a real kernel, kubelet and containerd."""
