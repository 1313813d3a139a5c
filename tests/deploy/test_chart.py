import os
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from grpc import insecure_channel
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from matinee import Client, Tls
from tests.support.certificates import generate_certificates
from tests.support.planted_data import generate_planted_ratings
from tests.support.server_process import run_server, wait_until

pytestmark = pytest.mark.external

CHART = Path(__file__).parents[2] / "deploy/helm/matinee"
MINIMAL_VALUES = {
    "image.repository": "matinee",
    "models.claim": "models",
    "access.insecure": "true",
}
SQLITE_VALUES = MINIMAL_VALUES | {
    "access.insecure": "false",
    "access.apiKeysSecret": "keys",
    "access.tlsSecret": "tls",
    "access.clientCertificates": "true",
    "retraining.enabled": "true",
    "retraining.dataClaim": "ratings",
}
FULL_VALUES = SQLITE_VALUES | {
    "models.claim": "",
    "models.url": "s3://bucket/models",
    "store.secret": "database",
    "autoscaling.enabled": "true",
    "image.tag": "1-gpu",
    "image.pullSecrets[0].name": "pull",
    "device": "cuda",
    "http.allowedHosts[0]": "movies.example.com",
    "http.allowedOrigins[0]": "https://www.example.com",
    "env[0].name": "AWS_REGION",
    "env[0].value": "eu-west-1",
    "envFrom[0].secretRef.name": "bucket",
    "serviceAccountName": "matinee",
    "podAnnotations.team": "films",
    "runtimeClassName": "nvidia",
    "nodeSelector.pool": "fast",
    "tolerations[0].operator": "Exists",
}


def run_helm(command, values):
    settings = [f"--set={key}={value}" for key, value in values.items()]
    return subprocess.run(["helm", *command, CHART, *settings], capture_output=True, text=True)


def render_chart(values, release="films"):
    result = run_helm(["template", release], values)
    assert result.returncode == 0, result.stderr
    return [resource for resource in yaml.safe_load_all(result.stdout) if resource]


def get_spec(kind, resources):
    (spec,) = (resource["spec"] for resource in resources if resource["kind"] == kind)
    return spec


def get_pod_templates(resources):
    """Return the pod templates of the Deployment and the CronJob."""
    job = get_spec("CronJob", resources)["jobTemplate"]["spec"]
    return get_spec("Deployment", resources)["template"], job["template"]


@pytest.mark.parametrize("values", [MINIMAL_VALUES, SQLITE_VALUES, FULL_VALUES])
def test_chart_passes_lint_and_the_kubernetes_schemas(values):
    lint = run_helm(["lint", "--strict"], values)
    assert lint.returncode == 0, lint.stdout
    for resource in render_chart(values):
        for version in ("1.31", "1.36"):
            kubernetes_validate.validate(resource, version, strict=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"replicas": 2}, "several replicas cannot share SQLite"),
        ({"autoscaling.enabled": "true"}, "several replicas cannot share SQLite"),
        ({"models.claim": "", "models.url": "s3://b"}, "an object store cannot hold SQLite"),
        ({"models.claim": ""}, "set one of models.url and models.claim"),
        ({"models.url": "s3://b"}, "set one of models.url and models.claim"),
        ({"access.insecure": "false"}, "set access.apiKeysSecret"),
        ({"access.clientCertificates": "true"}, "needs access.tlsSecret"),
        ({"retraining.enabled": "true"}, "needs retraining.dataClaim"),
        ({"store.secret": "db", "replicas": 2}, "several replicas cannot share a ReadWriteOnce"),
        ({"store.secret": "db", "autoscaling.enabled": "true"}, "cannot share a ReadWriteOnce"),
        ({"models.accessMode": "ReadWriteOncePod"}, "models.accessMode must be"),
        ({"image.repository": ""}, "set image.repository"),
    ],
)
def test_chart_rejects_invalid_values(overrides, message):
    result = run_helm(["template"], MINIMAL_VALUES | overrides)
    assert result.returncode != 0
    assert message in result.stderr


def test_sqlite_store_keeps_all_pods_on_one_node():
    resources = render_chart(SQLITE_VALUES)
    server, retraining = get_pod_templates(resources)
    affinity = retraining["spec"]["affinity"]["podAffinity"]
    (affinity_term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
    assert affinity_term["labelSelector"]["matchLabels"] == server["metadata"]["labels"]
    assert get_spec("Deployment", resources)["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize(
    ("overrides", "is_single_node"),
    [
        ({"store.secret": "db"}, True),
        ({"store.secret": "db", "models.accessMode": "ReadWriteMany", "replicas": 2}, False),
        ({"models.accessMode": "ReadWriteMany"}, True),
        (FULL_VALUES, False),
    ],
)
def test_access_mode_decides_strategy_and_affinity(overrides, is_single_node):
    resources = render_chart(SQLITE_VALUES | overrides)
    strategy = get_spec("Deployment", resources)["strategy"]["type"]
    assert strategy == ("Recreate" if is_single_node else "RollingUpdate")
    for pod in get_pod_templates(resources):
        assert ("affinity" in pod["spec"]) == is_single_node


def test_server_affinity_matches_itself_and_a_running_retraining():
    pods = get_pod_templates(render_chart(SQLITE_VALUES))
    (term,) = pods[0]["spec"]["affinity"]["podAffinity"].popitem()[1]
    for pod in pods:
        assert term["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def test_rolling_update_keeps_a_pod_serving_until_dns_caches_expire():
    pod = get_pod_templates(render_chart(FULL_VALUES))[0]["spec"]
    delay = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert delay > 30  # CoreDNS's cache lifetime, as kubeadm configures it.
    assert pod["terminationGracePeriodSeconds"] == delay + 40


def test_retraining_retries_only_transient_failures():
    job = get_spec("CronJob", render_chart(SQLITE_VALUES))["jobTemplate"]["spec"]
    (rule,) = job["podFailurePolicy"]["rules"]
    assert rule == {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2, 3]}}
    assert job["backoffLimit"] > 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, ("Etc/UTC", 21_600)),
        ({"retraining.timeZone": "Asia/Tokyo", "retraining.deadlineSeconds": 9}, ("Asia/Tokyo", 9)),
    ],
)
def test_retraining_has_a_time_zone_and_a_deadline(overrides, expected):
    spec = get_spec("CronJob", render_chart(SQLITE_VALUES | overrides))
    assert (spec["timeZone"], spec["jobTemplate"]["spec"]["activeDeadlineSeconds"]) == expected


def test_runtime_class_name_applies_to_both_pods():
    for pod in get_pod_templates(render_chart(FULL_VALUES)):
        assert pod["spec"]["runtimeClassName"] == "nvidia"


def test_services_select_only_server_pods():
    resources = render_chart(FULL_VALUES)
    server, retraining = (pod["metadata"]["labels"].items() for pod in get_pod_templates(resources))
    services = [resource["spec"] for resource in resources if resource["kind"] == "Service"]
    assert [service.get("clusterIP") for service in services] == [None, "None"]
    for service in services:
        assert service["selector"].items() <= server
        assert not service["selector"].items() <= retraining


def test_http_port_is_exposed_under_the_names_of_both_services():
    resources = render_chart(FULL_VALUES)
    (container,) = get_pod_templates(resources)[0]["spec"]["containers"]
    options = dict(argument.split("=") for argument in container["args"] if "=" in argument)
    assert {"name": "http", "containerPort": int(options["--http-port"])} in container["ports"]
    assert options["--allowed-origins"] == "https://www.example.com"
    hosts = set(options["--allowed-hosts"].split(","))
    for service in (resource for resource in resources if resource["kind"] == "Service"):
        name = service["metadata"]["name"]
        assert {"movies.example.com", name, f"{name}.default.svc.cluster.local"} <= hosts
        assert "http" in [port["targetPort"] for port in service["spec"]["ports"]]


def test_autoscaling_omits_deployment_replicas():
    assert "replicas" not in get_spec("Deployment", render_chart(FULL_VALUES))


def test_release_name_of_max_length_gives_valid_names():
    for resource in render_chart(FULL_VALUES, release="r" * 53):
        assert len(resource["metadata"]["name"]) <= 52


@pytest.mark.parametrize("values", [SQLITE_VALUES, FULL_VALUES])
def test_volumes_match_volume_mounts(values):
    for pod in (template["spec"] for template in get_pod_templates(render_chart(values))):
        containers = pod.get("initContainers", []) + pod["containers"]
        mounted = {mount["name"] for container in containers for mount in container["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod["volumes"]}


def test_rendered_commands_train_prune_serve_and_pass_the_probes(tmp_path):
    values = SQLITE_VALUES | {"retraining.args": "{/data/ratings.csv,--model=biased-mf}"}
    server_pod, job_pod = (template["spec"] for template in get_pod_templates(render_chart(values)))
    (container,) = server_pod["containers"]

    def relocate_arguments(container):
        """Return a container's arguments, with absolute paths moved under `tmp_path`."""
        return [
            f"{tmp_path}{argument}"
            if argument.startswith("/")
            else argument.replace("=/", f"={tmp_path}/")
            for argument in container["args"]
        ]

    for directory in ("data", "secrets/api-keys", "secrets/tls"):
        (tmp_path / directory).mkdir(parents=True)
    generate_planted_ratings()[0].write_csv(tmp_path / "data/ratings.csv")
    (tmp_path / "secrets/api-keys/keys").write_text("read s3cret")
    files = generate_certificates(tmp_path)
    for name, file in {"ca.crt": files.ca, "tls.crt": files.cert, "tls.key": files.key}.items():
        os.link(file, tmp_path / "secrets/tls" / name)

    for step in job_pod["initContainers"] + job_pod["containers"]:
        subprocess.run(
            [sys.executable, "-m", "matinee_workflows", *relocate_arguments(step)], check=True
        )
    command, *arguments = relocate_arguments(container)
    assert command == "serve"
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert f"--health-port={container[probe]['grpc']['port']}" in arguments
    tls = Tls(files.ca, files.client_cert, files.client_key, server_name="localhost")
    with (
        run_server(*arguments, "--http-port=0", "--health-port=0", "--metrics-port=0") as server,
        Client(server.address, api_key="s3cret", tls=tls) as client,
        insecure_channel(server.health_address) as probe,
    ):
        assert len(client.recommend().recommendations) == 10
        check = HealthStub(probe).Check
        wait_until(lambda: check(HealthCheckRequest()).status == HealthCheckResponse.SERVING)
