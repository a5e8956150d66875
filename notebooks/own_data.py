# Databricks notebook source
# MAGIC %md
# MAGIC # Coldlift on your own data
# MAGIC
# MAGIC This drafts a config, checks it, and publishes a first day in shadow mode, which serves nothing.
# MAGIC Install the package without the `spark` extra. Each input is a table's name or a path. The `catalog`
# MAGIC is a schema that exists. On Databricks, also give `overrides` such as
# MAGIC `tracking.experiment=/Shared/coldlift; tracking.model_name=main.boost.model`.

# COMMAND ----------

dbutils.widgets.text("events", "", "Exposure log")
dbutils.widgets.text("items", "", "Item catalog")
dbutils.widgets.text("users", "", "Users (optional)")
dbutils.widgets.text("catalog", "", "Schema for the warehouse (if empty, a directory)")
dbutils.widgets.text("timezone", "UTC", "Time zone")
dbutils.widgets.text("config", "coldlift.yaml", "Config file")
dbutils.widgets.text("overrides", "", "Overrides, separated by semicolons")

# COMMAND ----------

# MAGIC %md
# MAGIC ## Draft a config
# MAGIC
# MAGIC The column mappings are inferred. To change one, edit the file and continue from the next cell.

# COMMAND ----------

from pathlib import Path

from coldlift import pipeline
from coldlift.cli import console
from coldlift.config import load
from coldlift.report import charts

config_path = Path(dbutils.widgets.get("config"))
if not config_path.exists():
    widget_names = ("events", "items", "users", "catalog", "timezone")
    init_arguments = {name: dbutils.widgets.get(name) for name in widget_names}
    console.print_draft(config_path, pipeline.init(config_path, **init_arguments, spark=spark))
print(config_path.read_text(encoding="utf-8"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Check the config

# COMMAND ----------

config = load(config_path, filter(str.strip, dbutils.widgets.get("overrides").split(";")))
check_result = pipeline.check(config, spark=spark)
console.print_check_result(config_path, config, check_result)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Publish the log's last complete day

# COMMAND ----------

results = pipeline.run(config, check_result.date, spark=spark, progress=console.show_progress)
console.print_run_summary(config, results)
display(pipeline.read_table("transitions", config, check_result.date, spark=spark).orderBy("item_id"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Show the report

# COMMAND ----------

report = pipeline.make_report(config, spark=spark)
display(charts.plot_funnel(report.data))
displayHTML(report.html)
