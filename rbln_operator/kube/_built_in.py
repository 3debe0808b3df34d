"""What is known of Kubernetes' own kinds without a server. A test holds it to a real one."""

import re

# The fields whose names are not plain camelCase, by their names in lower case.
SPELLINGS = {
    name.lower(): name
    for name in re.findall(
        r"\w+",
        """
        bootID clientCIDR clientIP clusterIP clusterIPs containerID
        currentCPUUtilizationPercentage datasetUUID diskURI downwardAPI externalID externalIPs
        hostIP hostIPC hostIPs hostPID imageID insecureSkipTLSVerify loadBalancerIP machineID
        nodeID nonResourceURLs openAPIV3Schema pdID podCIDR podCIDRs podIP podIPs providerID
        resourceID scaleIO serverAddressByClientCIDRs setHostnameAsFQDN shareID storagePolicyID
        systemUUID targetCPUUtilizationPercentage targetWWNs volumeID
        """,
    )
}

CLUSTER_SCOPED = frozenset(
    re.findall(
        r"\w+",
        """
        APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding
        ComponentStatus CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass
        MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass
        PriorityLevelConfiguration ResourceSlice RuntimeClass SelfSubjectAccessReview
        SelfSubjectReview SelfSubjectRulesReview ServiceCIDR StorageClass SubjectAccessReview
        TokenReview ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
        ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass
        """,
    )
)


def is_built_in(api_version: str) -> bool:
    """Whether the group is the Kubernetes project's, in which nobody else may define a kind."""
    group = api_version.rpartition("/")[0]
    return "." not in group or group.endswith(".k8s.io")


def english_plural(kind: str) -> str:
    """The plural that Kubernetes and its generators give a kind."""
    name = kind.lower()
    if name == "endpoints":
        return name
    if re.search("[^aeiou]y$", name):
        return f"{name[:-1]}ies"
    return f"{name}es" if name.endswith(("s", "x", "ch", "sh")) else f"{name}s"
