# Databricks notebook source
# MAGIC %md
# MAGIC # What each plan costs
# MAGIC
# MAGIC For a published day with a `blend_log`: what each plan gained and cost, and what another share for one
# MAGIC of them would do. This writes nothing.

# COMMAND ----------

dbutils.widgets.text("config", "", "Config file")
dbutils.widgets.text("date", "yesterday", "Day (YYYY-MM-DD)")
dbutils.widgets.text("plan", "ads", "Plan to change")
dbutils.widgets.text("shares", "0.04, 0.12", "Shares to try for it")

# COMMAND ----------

from coldlift import pipeline
from coldlift.cli import console
from coldlift.config import load
from coldlift.report import charts

config, run_date = load(dbutils.widgets.get("config")), dbutils.widgets.get("date")
plan_roi = pipeline.read_table("plan_roi", config, run_date, spark=spark).orderBy("plan")
display(plan_roi.select("plan", "traffic_share", "lift_vv", "cost", "shapley_cost", "roi"))

# COMMAND ----------

# MAGIC %md
# MAGIC A plan's `cost` is the value that slates would gain without it. Plans overlap, so those costs do not
# MAGIC sum to the total cost. Their Shapley costs do.

# COMMAND ----------

display(charts.plot_plan_costs([row.asDict() for row in plan_roi.collect()], config.blend.anchor))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Replay the day with other target shares

# COMMAND ----------

plan, points = dbutils.widgets.get("plan"), set()
for target_share in dbutils.widgets.get("shares").split(","):
    result = pipeline.what_if(config, run_date, changes=[f"{plan}.target_share={target_share}"], spark=spark)
    console.print_what_if(result, config.blend.anchor)
    logged_value = result.logged_rows[-1]["value"]
    for *plan_rows, total in (result.logged_rows, result.changed_rows):
        (plan_row,) = (row for row in plan_rows if row["plan"] == plan)
        points.add((plan_row["replayed"] / total["replayed"], total["value"] / logged_value - 1))

figure, axes = charts.create_figure(f"share of {plan}", "change in the slates' value")
axes.plot(*zip(*sorted(points), strict=True), "o-", color=charts.BLUE)
charts.format_percent_axes(axes, "x", "y")
display(figure)
