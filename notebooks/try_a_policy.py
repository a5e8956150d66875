# Databricks notebook source
# MAGIC %md
# MAGIC # Try a policy
# MAGIC
# MAGIC Compares your policy and a changed one with no boosting, on the same **simulated** requests.
# MAGIC It reads none of your data, and needs no Spark. With two seeds or more, the bars have 95% intervals.

# COMMAND ----------

from coldlift.simulator.marketplaces import MARKET_SPECS

dbutils.widgets.text("config", "", "Config file (or the defaults)")
dbutils.widgets.text("changes", "stages.capacity_share=0.1", "Changes, separated by semicolons")
dbutils.widgets.dropdown("market", "shop", [*MARKET_SPECS], "Marketplace")
dbutils.widgets.text("days", "20", "Days")
dbutils.widgets.text("users", "2000", "Users")
dbutils.widgets.text("seeds", "2", "Seeds")

# COMMAND ----------

from coldlift.cli import console
from coldlift.report import charts
from coldlift.simulator.comparison import run_simulation

config_path, market_name = dbutils.widgets.get("config") or None, dbutils.widgets.get("market")
day_count, user_count, seed_count = (int(dbutils.widgets.get(name)) for name in ("days", "users", "seeds"))
changes = [*filter(str.strip, dbutils.widgets.get("changes").split(";"))]

results = {}
for policy_name, overrides in {"current": [], "changed": changes}.items():
    print(f"Policy: {policy_name}")
    results[policy_name] = run_simulation(
        config_path, overrides, market_name, day_count, user_count, seed_count
    )
    console.print_simulation(market_name, results[policy_name], None)

# COMMAND ----------

# MAGIC %md
# MAGIC ## The effect on cold items and on the platform

# COMMAND ----------

metric_labels = {
    "under_30_clicks": "cold items' clicks",
    "few_views_while_new": "cold items under 10 views a day",
    "platform_clicks": "the platform's clicks",
}
for metric_name, label in metric_labels.items():
    values, margins = zip(*(result.compute_change(metric_name) for result in results.values()), strict=True)
    figure, axes = charts.create_figure(f"simulated change in {label}", "", grid_axis="x", height_inches=1.6)
    axes.barh([*results], values, 0.6, xerr=margins, color=[charts.GREY, charts.BLUE])
    charts.format_percent_axes(axes, "x")
    display(figure)
