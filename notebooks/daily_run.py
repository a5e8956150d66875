# Databricks notebook source
# MAGIC %md
# MAGIC # Run a day of Coldlift
# MAGIC
# MAGIC Install the package on the cluster without the `spark` extra, and fill in the widgets.
# MAGIC `overrides` takes settings such as `stages.shadow=true`, separated by semicolons.

# COMMAND ----------

dbutils.widgets.text("config", "", "Config file")
dbutils.widgets.text("date", "", "Day (YYYY-MM-DD)")
dbutils.widgets.text("overrides", "", "Overrides")

# COMMAND ----------

from coldlift import pipeline
from coldlift.cli import console
from coldlift.config import load

overrides = [override for override in dbutils.widgets.get("overrides").split(";") if override.strip()]
config, run_date = load(dbutils.widgets.get("config"), overrides), dbutils.widgets.get("date")
results = pipeline.run(config, run_date, spark=spark, progress=console.show_progress)
console.print_run_summary(config, results)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Items by status and stage

# COMMAND ----------

item_state = pipeline.read_table("item_state", config, run_date, spark=spark)
display(item_state.groupBy("status", "stage").count().orderBy("status", "stage"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Transitions and their reasons

# COMMAND ----------

display(pipeline.read_table("transitions", config, run_date, spark=spark).orderBy("action", "item_id"))
