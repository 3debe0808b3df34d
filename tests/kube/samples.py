"""Seeded pods and nodes that a server accepts. Each field that we read is set, zero or absent."""

from random import Random

TEXTS = ["", "a", "Ünï ☃", 'quote " and \\', "line\nend", ',"managedFields":[', "x" * 5000]
TIME = "2031-02-03T04:05:06Z"


class Sample:
    def __init__(self, seed, owner_uid="1"):
        self.random, self.seed, self._owner_uid = Random(seed), seed, owner_uid

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, **fields):
        """Each field with odds of two to one."""
        return {name: value for name, value in fields.items() if self.random.random() < 2 / 3}

    def several(self, make, least=0):
        return [make(f"n{number}") for number in range(self.random.randint(least, 3))]

    def texts(self, *choices):
        return dict(self.several(lambda name: (f"example.com/{name}", self.pick(*choices))))

    def metadata(self):
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": self._owner_uid}
        flags = self.some(controller=self.pick(True, False), blockOwnerDeletion=self.seed % 2 == 0)
        return {"name": f"sample-{self.seed}"} | self.some(
            generateName="sample-",
            labels=self.texts("", "a"),
            annotations=self.texts(*TEXTS),
            ownerReferences=[owner | flags],
            finalizers=["example.com/kept"],
        )

    def conditions(self):
        types = self.random.sample(["Ready", "example.com/Other", "DiskPressure"], self.pick(0, 3))
        return [
            {"type": each, "status": self.pick("True", "False"), "reason": "R"} for each in types
        ]

    def node(self):
        def taint(name):
            return {"key": name, "effect": "NoExecute"} | self.some(value="v", timeAdded=TIME)

        info = self.some(bootID=self.pick(*TEXTS), containerRuntimeVersion="cri-o://1", osImage="o")
        amounts = {"cpu": "1500m"} | self.texts("0", "8", "2Ki")
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": self.metadata(),
            "spec": self.some(unschedulable=self.pick(True, False), taints=self.several(taint)),
            "status": self.some(allocatable=amounts, conditions=self.conditions(), nodeInfo=info),
        }

    def pod(self):
        spec = self._pod_spec()
        claims = [each["name"] for each in spec.get("resourceClaims", ())]
        spec["containers"][0]["resources"] = {"limits": {"example.com/n0": self.pick("0", "1")}}
        mapping = {"containerName": "n0", "resourceName": "example.com/n0", "requestName": "r"}
        status = self.some(
            phase=self.pick("Pending", "Running"),
            conditions=self.conditions(),
            containerStatuses=[self._container_status(c["name"]) for c in spec["containers"]],
            initContainerStatuses=[
                self._container_status(c["name"]) for c in spec.get("initContainers", ())
            ],
            resourceClaimStatuses=[{"name": n} | self.some(resourceClaimName="c") for n in claims],
            extendedResourceClaimStatus={"resourceClaimName": "e", "requestMappings": [mapping]},
        )
        metadata = self.metadata() | {"namespace": "default"}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec} | {
            "status": status
        }

    def _pod_spec(self):
        def volume(name):
            sources = [{}, {"medium": "Memory"}, {"sizeLimit": "1Gi"}]
            other = {"hostPath": {"path": "/tmp"}}
            return {"name": name} | self.pick(other, *({"emptyDir": each} for each in sources))

        def toleration(name):
            keys = self.pick({}, {"key": "node.kubernetes.io/unschedulable"})
            equal = {"key": name, "operator": "Equal", "value": self.pick("", "v")}
            return self.pick(keys | {"operator": "Exists"}, equal) | self.some(effect="NoSchedule")

        def claim(name):
            return {"name": name, self.pick("resourceClaimName", "resourceClaimTemplateName"): "c"}

        by_name = {"key": "metadata.name", "operator": self.pick("In", "NotIn"), "values": ["n"]}
        by_label = {"matchExpressions": [{"key": "a", "operator": "Exists"}]}
        terms = {"nodeSelectorTerms": [self.pick({"matchFields": [by_name]}, by_label)]}
        return {
            "schedulerName": "none",
            "containers": self.several(self._container, 1),
        } | self.some(
            initContainers=self.several(lambda name: self._container(f"init-{name}")),
            nodeName="far-away",
            nodeSelector=self.texts("", "a"),
            affinity=self.some(
                nodeAffinity=self.some(requiredDuringSchedulingIgnoredDuringExecution=terms)
            ),
            volumes=self.several(volume),
            tolerations=self.several(toleration),
            resourceClaims=self.several(claim),
        )

    def _container(self, name):
        def variable(name):
            source = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
            return {"name": name} | self.pick({}, source, {"value": self.pick(*TEXTS)})

        resources = self.some(limits=self.texts("0", "1"), requests={"cpu": self.pick("0", "100m")})
        return {"name": name, "image": "localhost/a"} | self.some(
            env=self.several(variable), resources=resources, args=["unread"]
        )

    def _container_status(self, name):
        waiting = self.some(reason=self.pick("ErrImagePull", "Other"), message=self.pick(*TEXTS))
        ended = {"exitCode": 0} | self.some(reason="Completed")
        return {
            "name": name,
            "image": "localhost/a",
            "imageID": "",
            "ready": self.pick(True, False),
            "restartCount": self.pick(0, 3),
            "state": self.pick({}, {"running": {}}, {"waiting": waiting}, {"terminated": ended}),
        }
