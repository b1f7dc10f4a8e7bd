"""An S3 server of our own, on loopback, that holds the lender's tables."""

import io
from contextlib import contextmanager

import boto3
import pytest
import yaml
from moto.server import ThreadedMotoServer
from tables import keys_of


@contextmanager
def bucket_of(tables):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        bucket = boto3.resource("s3", region_name="us-east-1").create_bucket(Bucket="bank")
        for (kind,), rows in tables["payments"].group_by("type"):
            put(bucket, f"tables/payments/type={kind}/0.parquet", rows.drop("type"))
        bucket.put_object(Key="tables/payments/_SUCCESS", Body=b"")
        bucket.put_object(Key="tables/statements.csv", Body=tables["statements"].write_csv().encode())
        put(bucket, "tables/profile.parquet", tables["profile"])
        put(bucket, "tables/examples.parquet", tables["examples"])
        paths = {"payments": "payments", "statements": "stat*.csv", "profile": "profile.parquet"}
        keys = keys_of(paths | {"examples": "s3://bank/tables/examples.parquet"})
        bucket.put_object(Key="tables/task.yaml", Body=yaml.safe_dump(keys).encode())
        yield bucket
    server.stop()


def put(bucket, key, frame):
    frame.write_parquet(buffer := io.BytesIO())
    bucket.put_object(Key=key, Body=buffer.getvalue())


def below(bucket, prefix):
    return sorted(own.key for own in bucket.objects.filter(Prefix=prefix) if not own.key.endswith("/"))
