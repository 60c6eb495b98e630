"""Each target's own engine, which scores a frame with an exported file."""

import contextlib
import glob
import html
import json
import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import tempfile

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pyarrow as pa
from browser import chromium

INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)


@contextlib.contextmanager
def postgres_server():
    """A server of its own, which listens only on a socket in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        shared = {"user": user, "cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        options = ["-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([INITDB, "-D", "db", *options], **shared)
        control = [os.path.join(os.path.dirname(INITDB), "pg_ctl"), "-D", "db", "-l", "log", "-w"]
        settings = f"-c listen_addresses='' -k {folder} -p 5432 -c fsync=off"
        subprocess.run([*control, "-o", settings, "start"], **shared)
        try:
            where = {"host": folder, "port": 5432, "user": "test", "dbname": "postgres"}
            with psycopg.connect(**where, autocommit=True) as connection:
                yield connection
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **shared)


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def create_table(frame):
    types = {"f": "DOUBLE PRECISION", "i": "INTEGER", "b": "BOOLEAN"}
    names = ('"' + name.replace('"', '""') + '"' for name in frame)
    columns = map("{} {}".format, names, (types.get(t.kind, "TEXT") for t in frame.dtypes))
    return f"CREATE TABLE data ({', '.join(columns)})"


def load(engine, frame, server=None):
    if engine == "duckdb":
        connection = duckdb.connect(config={"threads": 1})
        connection.register("given", pa.Table.from_pandas(frame, preserve_index=False))
        return connection.execute("CREATE TABLE data AS SELECT * FROM given")
    if engine == "sqlite":
        connection = sqlite3.connect(":memory:")
        connection.execute(create_table(frame))
        marks = ", ".join("?" * frame.shape[1])
        connection.executemany(f"INSERT INTO data VALUES ({marks})", cells(frame))
        return connection
    server.execute("DROP TABLE IF EXISTS data")
    server.execute(create_table(frame))
    with server.cursor().copy("COPY data FROM STDIN") as copy:
        for row in cells(frame):
            copy.write_row(row)
    return server


def by_sql(path, frame, engine, server=None):
    """The added columns. The table's own must come back, once for each row."""
    frame = frame.assign(place=np.arange(len(frame)))
    cursor = load(engine, frame, server).execute(path.read_bytes().decode())
    names, width = [column[0] for column in cursor.description], frame.shape[1]
    rows = sorted(cursor.fetchall(), key=lambda row: row[width - 1])
    assert names[:width] == list(frame) and [row[width - 1] for row in rows] == list(frame["place"])
    assert all(value == value for row in rows for value in row[width:]), "NaN in place of NULL"
    return pd.DataFrame([row[width:] for row in rows], columns=names[width:], dtype=float)


def by_onnx(path, frame):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {}
    for each in session.get_inputs():
        column = frame[[each.name]]
        is_text = each.type == "tensor(string)"
        feed[each.name] = column.fillna("").to_numpy(object) if is_text else column.to_numpy(float)
    return session.run(None, feed)[0]


def by_python(path, frame):
    module = runpy.run_path(str(path))
    found = [module["predict"](row) for row in frame.to_dict("records")]
    if not module["CLASSES"]:
        return np.array(found, float)
    return np.array([[(row or {}).get(name) for name in module["CLASSES"]] for row in found], float)


TYPIST = """<script>
const results = ROWS.map(row => {
  for (const field of document.querySelectorAll("input, select")) {
    const value = String(row[field.name] ?? "");
    if (field.options && ![...field.options].some(option => option.value === value))
      field.add(new Option(value, value));
    field.value = value;
    field.dispatchEvent(new Event("input", {bubbles: true}));
  }
  return JSON.parse(document.querySelector("output").dataset.value);
});
parent.postMessage([NUMBER, results], "*");
</script>"""
COLLECTOR = """<meta charset="utf-8"><pre></pre><script>
const found = {};
onmessage = ({data}) => {
  found[data[0]] = data[1];
  document.querySelector("pre").textContent = JSON.stringify(found);
};
</script>"""


def by_browser(folder, pages_and_frames):
    """Every page in one browser, which is slow to start. Each row is typed into its form."""
    frames = []
    for number, (page, frame) in enumerate(pages_and_frames):
        texts = [
            [v if v is None else str(+v if v is True or v is False else v) for v in row]
            for row in cells(frame)
        ]
        rows = json.dumps([dict(zip(frame, row, strict=True)) for row in texts]).replace(
            "<", "\\u003c"
        )
        script = TYPIST.replace("NUMBER", str(number)).replace("ROWS", rows)
        frames.append(f'<iframe srcdoc="{html.escape(page + script)}"></iframe>')
    dump = chromium(folder, COLLECTOR + "".join(frames), "--dump-dom", "--virtual-time-budget=5000")
    found = json.loads(re.search("(?s)<pre>(.*?)</pre>", dump)[1])
    return [np.array(found[str(number)], float) for number in range(len(frames))]
