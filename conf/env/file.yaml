module: bellmark.envs.file
summary: Your own MDP, from an archive of arrays or a table (env.path)

path: ???  # An .npz or .mat archive, or a CSV, Parquet, Arrow or .xlsx table.
start: null  # The initial state.
axes: null  # The axis order of an archive's P: [S,A,S], [A,S,S] or [S,S,A].
columns: null  # The table's own column names, such as {state:from,cost:price}.
