"""The manifests, against a real API server with the Dask operator.

No pod runs. The tests take the pods that the operator asks for, and run their exact commands.
"""

import base64
import json
import re

import numpy as np
import pytest
import xarray as xr

from testbeds.conftest import DEPLOY, SECRET
from testbeds.results import assert_same_clusters
from tests.processes import Processes, eventually, free_port

JOBS = ["lrr", "score"]


class Kubernetes:
    def __init__(self, processes, tools):
        self._processes, self._kubectl = processes, tools / "servers/bin/kubectl"

    def __call__(self, *arguments):
        return self._processes.start(self._kubectl, *arguments)

    def get(self, kind, job):
        found = self("get", kind, f"--selector=dask.org/cluster-name=dasksub-{job}", "-ojson")
        return json.loads(found.ends().out)["items"]

    def named(self, kind, name):
        return json.loads(self("get", kind, name, "-ojson").ends().out)

    def pods(self, job):
        """The job's pods by role, once the operator has asked for them all."""

        def found():
            templates = [item["spec"]["template"] for item in self.get("deployments", job)]
            pods = templates + self.get("pods", job)
            return pods if len(pods) == 6 else None

        by_role = {}
        for pod in eventually(found, "the operator"):
            by_role.setdefault(pod["metadata"]["labels"]["dask.org/component"], []).append(pod)
        return by_role


def start_api_server(processes, programs):
    etcd, peers, port = (free_port() for _ in range(3))
    etcd = f"http://127.0.0.1:{etcd}"
    processes.start(
        programs / "etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls=http://127.0.0.1:{peers}",
    )
    processes.run("openssl", "genrsa", "-out", "sa.key", "2048")
    (processes.folder / "tokens.csv").write_text("dummytoken,admin,1,system:masters\n")
    address = f"https://127.0.0.1:{port}"
    cluster = {
        "server": address,
        "certificate-authority": f"{processes.folder}/certs/apiserver.crt",
    }
    context = {"cluster": "test", "user": "admin", "namespace": "default"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": "dummytoken"}}],
        "contexts": [{"name": "test", "context": context}],
    }
    (processes.folder / "config").write_text(json.dumps(config))
    return processes.start(
        programs / "kube-apiserver",
        f"--etcd-servers={etcd}",
        f"--secure-port={port}",
        f"--service-account-issuer={address}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=certs",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-key-file=sa.key",
        "--service-account-signing-key-file=sa.key",
        "--disable-admission-plugins=ServiceAccount",
    )


@pytest.fixture(scope="module")
def kubectl(tools, s3, tmp_path_factory):
    """A cluster to which both jobs have been submitted, as docs/deployment.md says."""
    folder = tmp_path_factory.mktemp("kubernetes")
    with Processes(folder, KUBECONFIG=str(folder / "config"), HOME=str(folder)) as processes:
        server = start_api_server(processes, tools / "servers/bin")
        kubectl = Kubernetes(processes, tools)

        def ready():
            assert server.poll() is None, server.log
            return (
                kubectl("get", "--raw=/readyz").wait() == 0 == kubectl("get", "ns/default").wait()
            )

        eventually(ready, "the API server")
        (definitions,) = (tools / "operator").glob("lib/*/site-packages/dask_kubernetes/**/crds")
        kubectl("apply", "--server-side", "-f", definitions).ends()
        eventually(
            lambda: kubectl("wait", "--for=condition=Established", "crd", "--all").wait() == 0,
            "the operator's resources",
        )
        operator = ["-m", "dask_kubernetes.operator.controller", "--all-namespaces", "--standalone"]
        processes.start(tools / "operator/bin/kopf", "run", *operator)

        # The API server then refuses any pod that breaks Kubernetes' strictest standard.
        kubectl("label", "ns/default", "pod-security.kubernetes.io/enforce=restricted").ends()
        keys = [f"--from-literal={name}={value}" for name, value in s3.env.items()]
        kubectl("create", "secret", "generic", "dasksub-s3", *keys).ends()
        kubectl("apply", "--validate=strict", "-f", DEPLOY / "kubernetes").ends()
        yield kubectl


def selects(labels, pod):
    return labels.items() <= pod["metadata"]["labels"].items()


@pytest.mark.parametrize("job", JOBS)
def test_every_pod_is_unprivileged_and_has_resources(kubectl, job, tmp_path):
    for role, (pod, *_) in kubectl.pods(job).items():
        (container,) = pod["spec"]["containers"]
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}
        assert SECRET not in json.dumps(pod)
        file = tmp_path / "pod.json"
        trial = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role}, "spec": pod["spec"]}
        file.write_text(json.dumps(trial))
        kubectl("create", "--dry-run=server", "-f", file).ends()
    del pod["spec"]["securityContext"]["runAsNonRoot"]
    file.write_text(json.dumps(trial))
    assert "runAsNonRoot" in kubectl("create", "--dry-run=server", "-f", file).ends(1).log


@pytest.mark.parametrize("job", JOBS)
def test_the_jobs_own_pods_and_no_others_reach_its_scheduler(kubectl, job):
    pods = kubectl.pods(job)
    own = [pod for group in pods.values() for pod in group]
    others = [
        pod for name in {*JOBS} - {job} for group in kubectl.pods(name).values() for pod in group
    ]
    (service,) = kubectl.get("services", job)
    assert service["spec"]["type"] == "ClusterIP"
    assert [p for p in own + others if selects(service["spec"]["selector"], p)] == pods["scheduler"]
    (port,) = service["spec"]["ports"]
    (listening,) = pods["scheduler"][0]["spec"]["containers"][0]["ports"]
    assert port["targetPort"] == listening["name"]
    for pod in pods["worker"] + pods["job-runner"]:
        address = environment(kubectl, pod)["DASK_SCHEDULER_ADDRESS"]
        assert re.fullmatch(rf"tcp://{service['metadata']['name']}\..*:{port['port']}", address)

    policy = kubectl.named("networkpolicy", f"dasksub-{job}")["spec"]
    ((peer,),) = [rule["from"] for rule in policy["ingress"]]
    for selector in policy["podSelector"], peer.pop("podSelector"):
        assert [pod for pod in own + others if selects(selector["matchLabels"], pod)] == own
    assert not peer


def environment(kubectl, pod):
    """What the kubelet would give the pod's container."""
    (container,), env = pod["spec"]["containers"], {}
    for source in container.get("envFrom", ()):
        secret = kubectl.named("secret", source["secretRef"]["name"])["data"]
        env |= {name: base64.b64decode(value).decode() for name, value in secret.items()}
    return env | {item["name"]: item["value"] for item in container.get("env", ())}


def run_pods(kubectl, job, processes):
    """Run the containers' commands here, where the Service's name is loopback."""

    def start(pod):
        env = environment(kubectl, pod)
        if address := env.get("DASK_SCHEDULER_ADDRESS"):
            env["DASK_SCHEDULER_ADDRESS"] = re.sub(r"//.*:", "//127.0.0.1:", address)
        words = pod["spec"]["containers"][0]["command"]
        return processes.start(
            *(re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], w) for w in words), **env
        )

    pods = kubectl.pods(job)
    with processes:
        # Kubernetes promises no order, so the driver comes first.
        driver, *rest = map(start, pods["job-runner"] + pods["worker"][:2] + pods["scheduler"])
        summary = json.loads(driver.ends().out)
    assert SECRET not in "".join(process.log for process in [driver, *rest])
    return summary


def test_the_pods_commands_fit_a_model_and_score_by_it_on_s3(kubectl, s3, samples, processes):
    data, expected = samples
    bucket = s3.bucket("my-bucket", samples=data, queries=data)
    assert run_pods(kubectl, "lrr", processes)["n_clusters"] == 4
    assert_same_clusters(f"{bucket}/clusters.zarr", expected, storage_options=s3.options)
    run_pods(kubectl, "score", processes)
    fitted, scored = (
        xr.open_zarr(f"{bucket}/{name}.zarr", storage_options=s3.options)["label"].to_numpy()
        for name in ("clusters", "scores")
    )
    assert np.mean(fitted == scored) > 0.999
    names = ["clusters", "model", "queries", "samples", "scores"]
    assert s3.names(bucket) == [f"{name}.zarr" for name in names]


@pytest.mark.parametrize(("job", "phase"), [("lrr", "Succeeded"), ("score", "Failed")])
def test_the_end_of_the_command_frees_the_cluster(kubectl, job, phase):
    (runner,) = kubectl.pods(job)["job-runner"]
    assert runner["spec"]["restartPolicy"] == "Never"
    assert kubectl.get("daskclusters", job)
    patch = json.dumps({"status": {"phase": phase}})
    kubectl("patch", "pod", runner["metadata"]["name"], "--subresource=status", "-p", patch).ends()
    eventually(lambda: not kubectl.get("daskclusters", job), "the operator to delete the cluster")
