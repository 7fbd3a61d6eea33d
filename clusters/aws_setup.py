"""Create or update what cluster.yaml needs in your AWS account: the CloudFormation stack in aws-stack.yaml."""

import argparse
from ipaddress import IPv4Network
from pathlib import Path

import boto3
import yaml
from botocore.exceptions import BotoCoreError, ClientError

HERE = Path(__file__).parent
STACK = "raytrain"
NEWEST_IMAGE = (
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)


def deploy(bucket: str, ssh_from: IPv4Network, image: str | None) -> str:
    """Returns the machine image. It is looked up once, and then stays until another is given."""
    region = yaml.safe_load((HERE.parent / "cluster.yaml").read_text())["provider"]["region"]
    session = boto3.Session(region_name=region)
    session.client("s3").head_bucket(Bucket=bucket)
    client = session.client("cloudformation")
    stacks = (
        client.get_paginator("describe_stacks").paginate().search(f"Stacks[?StackName=='{STACK}']")
    )
    stack = next((found for found in stacks if found["StackStatus"] != "DELETE_COMPLETE"), None)
    before = (
        {given["ParameterKey"]: given["ParameterValue"] for given in stack["Parameters"]}
        if stack
        else {}
    )
    image = (
        image
        or before.get("Image")
        or session.client("ssm").get_parameter(Name=NEWEST_IMAGE)["Parameter"]["Value"]
    )
    parameters = {"Bucket": bucket, "SshFrom": str(ssh_from), "Image": image}
    try:
        (client.update_stack if stack else client.create_stack)(
            StackName=STACK,
            TemplateBody=(HERE / "aws-stack.yaml").read_text(),
            Parameters=[
                {"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()
            ],
            Capabilities=["CAPABILITY_IAM"],
        )
    except ClientError as error:
        if "No updates are to be performed" not in str(error):
            raise
    else:
        client.get_waiter("stack_update_complete" if stack else "stack_create_complete").wait(
            StackName=STACK
        )
    return image


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bucket", help="an existing S3 bucket, for the reviews and the results")
    parser.add_argument(
        "ssh_from", type=IPv4Network, help="your public address or range, such as 203.0.113.7"
    )
    parser.add_argument(
        "--image", help="an AMI. Default: the newest Deep Learning Base image, the first time"
    )
    given = parser.parse_args(arguments)
    if given.ssh_from.prefixlen < 8:
        parser.error(f"{given.ssh_from} would open SSH to the world; give your own address")
    try:
        image = deploy(given.bucket, given.ssh_from, given.image)
    except (BotoCoreError, ClientError) as error:
        parser.exit(
            2, f"Error: cannot set up the stack {STACK} for the bucket {given.bucket}: {error}\n"
        )
    print(f"The stack {STACK} is ready, with the image {image}. Next: ray up cluster.yaml")


if __name__ == "__main__":
    main()
