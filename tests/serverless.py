"""The command line, on a Spark Connect client whose calls raise where Databricks serverless forbids them.

Spark Connect itself has no `sparkContext`, RDD, broadcast variable or JVM.
"""

from pyspark.sql.connect.catalog import Catalog
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame

from coldlift import cli

FORBIDDEN_METHODS = {
    DataFrame: "cache persist unpersist checkpoint localCheckpoint "
    "createGlobalTempView createOrReplaceGlobalTempView",
    Catalog: "cacheTable uncacheTable clearCache refreshTable refreshByPath",
}
SETTABLE_CONF_KEYS = ("spark.sql.session.timeZone", "spark.sql.shuffle.partitions")


def raise_forbidden_call(*_, **__):
    raise AssertionError("Serverless forbids this call.")


def set_allowed_conf(self, key, value, original_set=RuntimeConf.set):
    (original_set if key in SETTABLE_CONF_KEYS else raise_forbidden_call)(self, key, value)


if __name__ == "__main__":
    for owner, names in FORBIDDEN_METHODS.items():
        for name in names.split():
            setattr(owner, name, raise_forbidden_call)
    RuntimeConf.set = set_allowed_conf
    cli.main()
