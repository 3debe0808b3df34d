"""The tests' control plane, with what real kubelets need besides."""

from rbln_operator.testing import ControlPlane, fetch_binaries

from .guest import API_SERVER

_MORE_CONTROLLERS = "node-lifecycle-controller,root-ca-certificate-publisher-controller"


def kubelet():
    """The program, of the control plane's own release."""
    return fetch_binaries(ControlPlane._packages, ["kubelet"]) / "kubelet"


class PlaneForGuests(ControlPlane):
    def certificate_for_server(self, address):
        return self._authority.server(address)

    def _launch(self, name, *flags):
        given = dict(flag.partition("=")[::2] for flag in flags)
        if name == "kube-apiserver":
            certificate, key = self.certificate_for_server(API_SERVER)
            client, client_key = self.certificate_for("kube-apiserver")
            del given["--disable-admission-plugins"]
            given |= {
                "--tls-cert-file": certificate,
                "--tls-private-key-file": key,
                "--authorization-mode": "Node,RBAC",
                "--kubelet-client-certificate": client,
                "--kubelet-client-key": client_key,
                # The one address of a node that is on this machine's loopback.
                "--kubelet-preferred-address-types": "ExternalIP",
            }
        elif name == "kube-controller-manager":
            given["--controllers"] += f",{_MORE_CONTROLLERS}"
            given["--root-ca-file"] = self.ca_file
        super()._launch(name, *(f"{k}={v}" if v else k for k, v in given.items()))
