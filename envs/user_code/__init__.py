"""Loading, hashing, seeding and compiling users' Python files.

Bellmark stores results and compiled code under a hash, and reuses them while the hash is equal.
That is correct only if a user's file is executed as it is now, if the hash covers all that its
hooks read, and if its random numbers depend on the seed alone. Start reading at `loading`.

    loading           executes a file, and records its hash and generator states in a `Snapshot`
    objects           does the same for a class or module of the running program
    import_isolation  executes the user's other modules from source, bypassing Python's caches
    code_hash         hashes users' functions and every value that they reach
    data_files        finds the data files that a function names
    builtin_hash      hashes Bellmark's own modules
    seeding           makes `np.random` and `random` reproducible in plain-Python hooks
    hook_compiler     compiles hooks with bounds checks, and reports the line of an error
    bytecode          lists the values that a function reads
    origins           tells users' code from installed libraries

A module that depends on internals of CPython, NumPy or Numba lists them in its docstring. After
upgrading one of those, run tests/envs/user_code and tests/runner/user_code.
"""
