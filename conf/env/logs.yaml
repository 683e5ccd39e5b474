module: bellmark.envs.log_file
summary: Your own logs and target policy (env.path, env.policy)

path: ???  # The logs, as a table: CSV, Parquet, Arrow or a workbook.
policy: ???  # The target policy: a table, a Python file, a list of the log's columns, or behaviour.
short: null  # How episodes end, if the log has no terminated or truncated column.
first_observed: true  # The value of previous_observed at the first step of an episode.
columns: null  # The log's own column names, as in {episode:patient,step:visit_time,state:[age,ward]}.
