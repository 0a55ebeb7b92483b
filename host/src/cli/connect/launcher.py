"""Prepares PySpark for nmhost's server, and then runs the user's script, or defines `spark` for a shell."""


def _launch(shell_globals: dict[str, object]) -> None:
    import atexit
    import ctypes
    import os
    import signal
    import sys
    import types
    from typing import Any

    # Python must end with nmhost, even if that is killed.
    set_parent_death_signal, is_script = 1, os.environ.pop("NMHOST_SCRIPT", None)
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    if not os.path.exists(f"/proc/{os.environ['NMHOST_PID']}"):
        os._exit(128 + signal.SIGKILL)
    if is_script:
        # Before PySpark is imported, so that the working folder hides none of its modules.
        del sys.argv[0]
        sys.path[:1] = [os.path.dirname(os.path.realpath(sys.argv[0]))] + [
            path for path in sys.path[:1] if path
        ]
        # PySpark takes a main module without a file for a run of its own doctests.
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        main.__file__ = sys.argv[0]

    try:
        from pyspark.sql import SparkSession
        from pyspark.sql.connect.plan import CachedRemoteRelation
        from pyspark.sql.connect.session import SparkSession as ConnectSession
    except ImportError as error:
        print(f"nmhost: {sys.executable} cannot use PySpark 4: {error}", file=sys.stderr)
        print(
            f"nmhost: install it with `{sys.executable} -m pip install pyspark-client`",
            file=sys.stderr,
            flush=True,
        )
        os._exit(2)

    class Context:
        """What a script may ask of `spark.sparkContext`."""

        def setLogLevel(self, level: str) -> None:  # noqa: N802
            """nmhost prints no log of its own."""

        def __getattr__(self, name: str) -> None:
            raise AttributeError(
                f"sparkContext.{name} is not supported, since there are no RDDs in Python; use DataFrames"
            )

    def given(key: Any = None, value: Any = None, conf: Any = None, *, map: Any = None) -> Any:
        """The pairs in the arguments of `builder.config`."""
        if conf is not None:
            return conf.getAll()
        return [(key, value)] if map is None else map.items()

    def without_master(builder: Any) -> None:
        """The command's own --master has decided where the session runs."""
        config = builder.config

        def configure(self: Any, *args: Any, **kwargs: Any) -> Any:
            return config(
                self, map={name: text for name, text in given(*args, **kwargs) if name != "spark.master"}
            )

        builder.config = configure

    without_master(SparkSession.Builder)
    without_master(ConnectSession.Builder)
    setattr(ConnectSession, "sparkContext", Context())  # noqa: B010
    # Freeing a checkpoint makes gRPC start a thread, for which an exiting Python would wait forever.
    atexit.register(setattr, CachedRemoteRelation, "__del__", lambda self: None)

    if not is_script:
        session = shell_globals["spark"] = SparkSession.builder.getOrCreate()
        shell_globals["sql"] = session.sql
        print(
            "The SparkSession is `spark`. Its queries run in the sandbox, and this Python does not.",
            file=sys.stderr,
        )
        return
    with open(sys.argv[0], "rb") as file:
        source = file.read()
    exec(compile(source, sys.argv[0], "exec"), main.__dict__)


_launch(globals())
del _launch
