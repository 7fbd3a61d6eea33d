"""Create or update what cluster.yaml needs in your AWS account.

That is the CloudFormation stack in aws-stack.yaml.
"""

import argparse
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

import boto3
import yaml
from botocore.exceptions import BotoCoreError, ClientError

HERE = Path(__file__).parent
STACK = "raytrain"
# The public SSM parameter that holds the id of the newest Deep Learning Base image.
NEWEST_IMAGE = (
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)


def deploy(bucket: str, ssh_from: IPv4Network, image: str | None) -> str:
    """Create the stack, or update it, and return the id of the machine image that it uses.

    Without `image`, a new stack takes the newest one, and an existing stack keeps its own.
    """
    cluster_config = yaml.safe_load((HERE.parent / "cluster.yaml").read_text())
    session = boto3.Session(region_name=cluster_config["provider"]["region"])
    session.client("s3").head_bucket(Bucket=bucket)  # Fails if the bucket can't be reached.
    cloudformation = session.client("cloudformation")
    current = _current_parameters(cloudformation)

    if not image and current:
        image = current.get("Image")
    if not image:
        image = session.client("ssm").get_parameter(Name=NEWEST_IMAGE)["Parameter"]["Value"]

    parameters = {"Bucket": bucket, "SshFrom": str(ssh_from), "Image": image}
    request = {
        "StackName": STACK,
        "TemplateBody": (HERE / "aws-stack.yaml").read_text(),
        "Parameters": [
            {"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()
        ],
        "Capabilities": ["CAPABILITY_IAM"],
    }
    if current is None:
        _create_stack(cloudformation, request)
    else:
        _update_stack(cloudformation, request)
    return image


def _current_parameters(cloudformation: Any) -> dict[str, str] | None:
    """Return the stack's parameters, or None if there is no such stack."""
    pages = cloudformation.get_paginator("describe_stacks").paginate()
    for stack in pages.search(f"Stacks[?StackName=='{STACK}']"):
        if stack["StackStatus"] != "DELETE_COMPLETE":
            return {entry["ParameterKey"]: entry["ParameterValue"] for entry in stack["Parameters"]}
    return None


def _create_stack(cloudformation: Any, request: dict[str, Any]) -> None:
    cloudformation.create_stack(**request)
    cloudformation.get_waiter("stack_create_complete").wait(StackName=STACK)


def _update_stack(cloudformation: Any, request: dict[str, Any]) -> None:
    try:
        cloudformation.update_stack(**request)
    except ClientError as error:
        if "No updates are to be performed" in str(error):
            return
        raise
    cloudformation.get_waiter("stack_update_complete").wait(StackName=STACK)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. A mistake is one message, with exit status 2."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bucket", help="an existing S3 bucket, for the reviews and the results")
    parser.add_argument(
        "ssh_from", type=IPv4Network, help="your public address or range, such as 203.0.113.7"
    )
    parser.add_argument(
        "--image", help="an AMI. Default: the newest Deep Learning Base image, the first time"
    )
    options = parser.parse_args(arguments)
    if options.ssh_from.prefixlen < 8:
        parser.error(f"{options.ssh_from} would open SSH to the world; give your own address")
    try:
        image = deploy(options.bucket, options.ssh_from, options.image)
    except (BotoCoreError, ClientError) as error:
        parser.exit(
            2, f"Error: cannot set up the stack {STACK} for the bucket {options.bucket}: {error}\n"
        )
    print(f"The stack {STACK} is ready, with the image {image}. Next: ray up cluster.yaml")


if __name__ == "__main__":
    main()
