"""The usual names of links that are no hardware, as regular expressions for Python and PromQL."""

# The node's end of a pod's or container's veth, which claims 10 Gbit/s whatever it can carry.
# These are of AKS, Calico, EKS, GKE, Cilium and Docker, and then of Kube-OVN and OVN-Kubernetes.
POD_LINKS = r"(azv|cali|eni|gke|lxc|veth).+|[0-9a-f]{12}_h|[0-9a-f]{15}"
# These repeat the bytes of the links beneath them.
STACKED_LINKS = (
    r"(bond|br|cbr|cilium|cni|docker|flannel|genev|ifb|macvtap|ovs|tap|team|tun|virbr|vlan|vnet"
    rf"|vxlan).*|.+\.\d+|{POD_LINKS}"
)
