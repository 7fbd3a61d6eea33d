"""The cluster files, against Ray's schema and against moto's imitation of AWS.

No instance is ever connected to.
"""

import re
import tomllib
from types import SimpleNamespace

import boto3
import pytest
import ray
import yaml
from moto import mock_aws
from ray.autoscaler._private import commands
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config
from typer.main import get_command

from clusters import aws_setup
from raytrain.cli.main import app
from raytrain.tuning.spec import read_spec
from tests.support import ROOT

pytestmark = pytest.mark.slow

BUCKET = "reviews"
SSH_FROM = "203.0.113.7/32"


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/on-premises.yaml"])
def test_the_schema_holds_and_no_unsafe_default_is_left(name):
    config = prepare_config(read(name))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    for role in ("head", "worker"):
        installs = [
            command for command in config[f"{role}_setup_commands"] if "pip install" in command
        ]
        assert len(installs) == 1
        assert "--constraint constraints.txt ." in installs[0]
        assert "--disable-usage-stats" in config[f"{role}_start_ray_commands"][-1]


def test_every_image_has_the_pinned_ray_and_python():
    text = "".join((ROOT / name).read_text() for name in ("cluster.yaml", "clusters/Dockerfile"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    python_tag = project["requires-python"].removeprefix(">=").replace(".", "")
    image_tags = set(re.findall(r"rayproject/ray:(\S+)-[cg]pu", text))
    assert image_tags == {f"{ray.__version__}-py{python_tag}"}


def test_the_kuberay_job_runs_a_real_command_behind_a_token():
    spec = read("clusters/kuberay-job.yaml")["spec"]
    _, name, *arguments = spec["entrypoint"].split()
    given = get_command(app).commands[name].make_context(name, arguments).params
    assert read_spec(given["config"]).models
    assert spec["shutdownAfterJobFinishes"]
    assert spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert spec["rayClusterSpec"]["rayVersion"] == ray.__version__


@pytest.fixture
def aws(tmp_path):
    """An account after `make aws`, in which Ray has launched one node of each type."""
    region = read("cluster.yaml")["provider"]["region"]
    with pytest.MonkeyPatch.context() as patch, mock_aws():
        patch.setenv("HOME", str(tmp_path))  # Ray puts a new SSH key there.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("AWS_ENDPOINT_URL", raising=False)
        session = boto3.Session(region_name=region)
        ec2 = session.resource("ec2")
        session.client("s3").create_bucket(
            Bucket=BUCKET, CreateBucketConfiguration={"LocationConstraint": region}
        )
        image = next(iter(ec2.images.all())).id
        # moto lacks AWS's own parameter.
        patch.setattr(aws_setup, "NEWEST_IMAGE", "/images/newest")
        session.client("ssm").put_parameter(Name=aws_setup.NEWEST_IMAGE, Value=image, Type="String")
        aws_setup.main([BUCKET, SSH_FROM])

        config = commands._bootstrap_config(read("cluster.yaml"), no_config_cache=True)
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        nodes = {}
        for name, kind in config["available_node_types"].items():
            tags = {"ray-node-type": "head" if name == "head" else "worker"}
            (created,) = provider.create_node(kind["node_config"], tags, 1)
            nodes[name] = ec2.Instance(created)
        yield SimpleNamespace(
            session=session, ec2=ec2, image=image, config=config, provider=provider, nodes=nodes
        )


def test_only_the_given_address_and_the_nodes_can_reach_a_node(aws):
    (group,) = {group["GroupId"] for node in aws.nodes.values() for group in node.security_groups}
    allowed = set()
    for rule in aws.ec2.SecurityGroup(group).ip_permissions:
        protocol = rule["IpProtocol"]
        port = None if protocol == "-1" else rule.get("ToPort")  # "-1" is every protocol.
        addresses = [entry["CidrIp"] for entry in rule["IpRanges"]]
        groups = [entry["GroupId"] for entry in rule["UserIdGroupPairs"]]
        allowed.update((protocol, port, source) for source in addresses + groups)
    assert allowed == {("tcp", 22, SSH_FROM), ("-1", None, group)}


def role_of(aws, node):
    profile_name = aws.nodes[node].iam_instance_profile["Arn"].rpartition("/")[2]
    (role,) = aws.session.resource("iam").InstanceProfile(profile_name).roles
    return role


def grants(role):
    """Map each action that the role may take to the resources that it may take it on."""
    documents = [policy.policy_document for policy in role.policies.all()]
    documents += [policy.default_version.document for policy in role.attached_policies.all()]
    resources_of = {}
    for document in documents:
        policy = yaml.safe_load(document) if isinstance(document, str) else document
        for statement in policy["Statement"]:
            actions = statement["Action"]
            if isinstance(actions, str):
                actions = [actions]
            resources_of.update(dict.fromkeys(actions, statement["Resource"]))
    return resources_of


def test_workers_may_use_the_bucket_and_only_the_head_may_launch(aws):
    bucket_and_contents = [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"]
    head = grants(role_of(aws, "head"))
    assert {"ec2:RunInstances", "ec2:TerminateInstances"} <= head.keys()
    for node in ("cpu", "gpu"):
        role = role_of(aws, node)
        worker = grants(role)
        assert {"s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket"} <= worker.keys()
        assert all(resources == bucket_and_contents for resources in worker.values())
        assert worker.keys() <= head.keys()
        assert head["iam:PassRole"] == role.arn


def test_the_instances_have_the_image_and_the_configured_kinds(aws):
    assert {node.image_id for node in aws.nodes.values()} == {aws.image}
    spot_nodes = [name for name, node in aws.nodes.items() if node.instance_lifecycle == "spot"]
    assert spot_nodes == ["cpu"]
    kinds = aws.config["available_node_types"]
    gpus = {name: kind["resources"].get("GPU", 0) for name, kind in kinds.items()}
    assert gpus == {"head": 0, "cpu": 0, "gpu": 4}
    assert sum(kind["max_workers"] for kind in kinds.values()) == aws.config["max_workers"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([BUCKET, "0.0.0.0/0"], "open SSH to the world"), (["absent", SSH_FROM], "absent")],
)
def test_a_mistake_in_the_setup_is_one_message(aws, arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        aws_setup.main(arguments)
    assert message in capsys.readouterr().err


def test_setting_up_again_keeps_the_image(aws, capsys):
    aws.session.client("ssm").put_parameter(
        Name=aws_setup.NEWEST_IMAGE, Value="ami-newer", Overwrite=True
    )
    aws_setup.main([BUCKET, SSH_FROM])
    assert aws.image in capsys.readouterr().out


def test_going_down_leaves_no_instance_and_no_disk(aws):
    aws.provider.terminate_nodes(aws.provider.non_terminated_nodes({}))
    assert [node.state["Name"] for node in aws.ec2.instances.all()] == ["terminated"] * 3
    assert not list(aws.ec2.volumes.all())
