"""The graph as one SELECT: a chain of small steps, each of which names some values.

NULL stands for NaN, and 1.797e308 for infinity. PostgreSQL raises an error on overflow and on
underflow, so each operation that might meet one tests its operands first.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from berkson.errors import InputError
from berkson.model.export.graph import FEW_KEYS, Node, render, walk
from berkson.model.export.inputs import GAP_WORDS
from berkson.model.export.lowering import Scorer

NATIVE = (None, "sqlite", "duckdb", "postgres")
_HUGE, _DOUBLE = 1.797e308, "DOUBLE PRECISION"
_MOST_COLUMNS = 1_660  # PostgreSQL's limit is 1,664, and SQLite's 2,000
_ORDINARY = "abs({0}) BETWEEN 1e-150 AND 1e150 AND abs({1}) BETWEEN 1e-150 AND 1e150"
_UNBOUNDED = {
    "+": "CASE WHEN abs({0}) < {H} - abs({1}) THEN {0} + {1} WHEN abs({0}) < {H} AND abs({1}) < {H}"
    " AND sign({0}) <> sign({1}) THEN {0} + {1} WHEN abs({0}) > abs({1}) THEN sign({0}) * {H}"
    " WHEN {0} <> - {1} THEN sign({1}) * {H} END",
    "*": f"CASE WHEN {_ORDINARY} THEN {{0}} * {{1}}"
    " WHEN abs({0}) >= {H} OR abs({1}) >= {H} THEN NULLIF(sign({0}) * sign({1}), 0) * {H}"
    " WHEN {0} = 0 OR {1} = 0 THEN {0} * {1} WHEN ln(abs({0})) + ln(abs({1})) < -744 THEN 0"
    " WHEN ln(abs({0})) + ln(abs({1})) > 709.782 THEN sign({0}) * sign({1}) * {H}"
    " ELSE {0} * {1} END",
    "/": f"CASE WHEN {_ORDINARY} THEN {{0}} / {{1}}"
    " WHEN {1} = 0 THEN NULLIF(sign({0}), 0) * {H} WHEN abs({1}) >= {H} THEN CASE WHEN abs({0})"
    " < {H} THEN 0 END WHEN {0} = 0 THEN {0} / {1} WHEN abs({0}) >= {H} OR ln(abs({0}))"
    " - ln(abs({1})) > 709.782 THEN sign({0}) * sign({1}) * {H}"
    " WHEN ln(abs({0})) - ln(abs({1})) < -744 THEN 0 ELSE {0} / {1} END",
}
_FORMS = {
    **{op: f"({{0}} {op} {{1}})" for op in "+*/"},
    **{op: f"{{0}} {op} {{1}}" for op in ("<", "<=")},
    **{op: f"{op}({{0}})" for op in ("abs", "floor", "atan")},
    **{op: f"CASE WHEN abs({{0}}) < {{H}} THEN {op}({{0}}) END" for op in ("sin", "cos")},
    "==": "{0} = {1}",
    "known": "{0} IS NOT NULL",
    "neg": "(- {0})",
    "sqrt": "CASE WHEN {0} >= {H} THEN {H} WHEN {0} >= 0 THEN sqrt({0}) END",
    "log": "CASE WHEN {0} >= {H} THEN {H} WHEN {0} > 0 THEN ln({0}) WHEN {0} = 0 THEN -{H} END",
    "exp": "CASE WHEN {0} < -720 THEN 0 WHEN {0} > 709.782 THEN {H} ELSE exp({0}) END",
    "pow": "CASE WHEN {0} = 1 OR {1} = 0 THEN 1 WHEN {2} > 709.782 THEN {H} WHEN {2} < -744 THEN 0"
    " ELSE power({0}, {1}) END",
    "index": "{P}steps.k",
    "series": "CASE WHEN {0} > 0 THEN (SELECT sum({1}) FROM {P}steps"
    " WHERE {P}steps.k BETWEEN - {0} AND {0}) END",
}
_BLANKS = " \t\r\n\xa0"
_IS_NUMERAL = (
    "rtrim({0}, '-+.eE') <> '' AND rtrim(ltrim(ltrim(ltrim(ltrim({0}, '-+'), '0123456789'), '.'),"
    " '0123456789'), '0123456789') IN ('', 'e', 'e+', 'e-', 'E', 'E+', 'E-')"
)
_MARK = re.compile("\0([a-z][0-9]+)\0")  # a named value (v) or a table of levels (t)


def write(scorer: Scorer, dialect: str | None) -> bytes:
    spelt = {name.lower(): name for name in scorer.inputs}
    if dialect != "postgres" and (twins := [n for n in scorer.inputs if spelt[n.lower()] != n]):
        raise InputError(
            f"The columns {twins[0]!r} and {spelt[twins[0].lower()]!r} differ only in case, which "
            "most databases ignore. Rename one and fit again, or give the dialect 'postgres'."
        )
    query = _Query(scorer, dialect).text()
    if dialect not in NATIVE:
        from sqlglot import ErrorLevel, errors, transpile

        try:
            strict = ErrorLevel.RAISE
            (query,) = transpile(query, "postgres", dialect, pretty=True, unsupported_level=strict)
        except errors.SqlglotError as why:
            raise InputError(f"The dialect {dialect!r} cannot express this model: {why}") from None
    return (
        f"-- Scores the table `data` by the model {json.dumps(scorer.model.formula[:200])}.\n"
        f"-- A row with no score gets NULL. {_literal(_HUGE)} stands for infinity.\n{query}\n"
    ).encode()


def _literal(value: float | str) -> str:
    if isinstance(value, str):
        return _quoted(value, "'")
    if math.isnan(value):
        return "NULL"
    text = repr(float(max(min(value, _HUGE), -_HUGE))).replace("e+", "e")
    return text if "e" in text else f"{text.removesuffix('.0')}e0"  # or it would be a decimal


def _quoted(text: str, mark: str = '"') -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return mark + text.replace(mark, mark * 2) + mark


def _list(values: Iterable[float | str]) -> str:
    return f"({', '.join(map(_literal, values))})"


def _all(conditions: Sequence[str]) -> str:
    """Balanced, since databases limit an expression's depth."""
    if len(conditions) <= 32:
        return "\n  AND ".join(conditions) or "1 = 1"
    return f"({_all(conditions[::2])}) AND ({_all(conditions[1::2])})"


class _Query:
    def __init__(self, scorer: Scorer, dialect: str | None) -> None:
        self.scorer, self.dialect, self.prefix = scorer, dialect, scorer.prefix
        # Two databases can carry a whole row as one value, under a name that no column has.
        self.source = f"{self.prefix}row" if dialect in ("postgres", "duckdb") else "data"
        self.cells: dict[str, tuple[Node, str]] = {}  # the named values that read the row
        self.named: dict[str, str] = {}  # the others, each after those that it uses
        self.tables: dict[Node, tuple[str, list[Node]]] = {}  # by key: its name and its lookups
        self.reach = max((n.data for n in walk(scorer.outputs) if n.op == "series"), default=0)
        self.texts = render(scorer.outputs, self._form, self._bind)

    def _bind(self, node: Node, text: str) -> str:
        name = f"v{len(self.cells) + len(self.named)}"
        if node.args:
            self.named[name] = text
        else:
            self.cells[name] = node, text
        return f"\0{name}\0"

    def _form(self, node: Node, args: list[str]) -> str:
        match node.op:
            case "constant":
                return _literal(node.data)
            case "number" | "gap" | "text":
                return self._cell(node)
            case "lookup":
                return f"CAST({self._lookup(node, args[0])} AS {_DOUBLE})"
            case "select":
                text = "CASE WHEN {} THEN {} ELSE {} END".format(*args).replace(" ELSE NULL", "")
                is_literal = node.args[1].op == node.args[2].op == "constant"
                return f"CAST({text} AS {_DOUBLE})" if is_literal else text
            case "all" | "any":
                return f"({(' AND ' if node.op == 'all' else ' OR ').join(args)})"
            case "sum":
                weights, headroom = node.data
                terms = map(_term, weights, node.args, args, [headroom] * len(args))
                return "\n      + ".join(terms)
            case "total":
                limit = _literal(_HUGE / node.data)
                return f"CASE WHEN abs({args[0]}) < {limit} THEN {args[0]} * {node.data} END"
            case "set_max" | "set_sum":
                return f"{node.op[4:]}({args[0]}) OVER (PARTITION BY {', '.join(args[1:])})"
            case "*" | "/" if node.data and node.args[1].op == "constant":
                if 1e-20 < abs(factor := node.args[1].data) < 1e300:
                    size = abs(factor) if node.op == "*" else 1 / abs(factor)
                    limit = f"ELSE sign({args[0]}) * {_literal(math.copysign(_HUGE, factor))} "
                    return _scaled(args[0], size, f" {node.op} ".join(args), limit)
        form = _UNBOUNDED[node.op] if node.data is True else _FORMS[node.op]
        return form.format(*args, H=_literal(_HUGE), P=self.prefix)

    def _cell(self, node: Node) -> str:
        own, huge = self.scorer.inputs[node.data], _literal(_HUGE)
        cell = f"{self.source}.{_quoted(node.data)}"
        text = f"trim(CAST({cell} AS TEXT))"
        is_translated, number = self.dialect not in NATIVE, f"CAST({cell} AS {_DOUBLE})"
        if node.op == "text":
            trimmed = text if is_translated else f"trim(CAST({cell} AS TEXT), '{_BLANKS}')"
            return f"COALESCE({trimmed}, '')"
        if self.dialect == "duckdb":
            test, number = f"isfinite(TRY_{number})", f"TRY_{number}"
        elif self.dialect == "sqlite" or (is_translated and not own.may_be_boolean):
            # The casts make SQLite read text as a number, if it is one.
            test = f"{cell} BETWEEN CAST(-{huge} AS {_DOUBLE}) AND CAST({huge} AS {_DOUBLE})"
        else:  # the one test that suits every type. PostgreSQL casts a boolean only to text.
            test = _IS_NUMERAL.format(text)
            number = f"CAST({text} AS {_DOUBLE})" if own.may_be_boolean else number
        words = f"WHEN lower({text}) = 'true' THEN 1 WHEN lower({text}) = 'false' THEN 0 "
        words *= own.may_be_boolean
        if own.variable and (unit := own.variable.unit) and own.variable.decimal != ",":
            bare = f"trim(replace({text}, {_literal(unit)}, ''))"
            value = f"CAST({bare} AS {_DOUBLE})" + " / 100" * (unit == "%")
            words += f"WHEN {_IS_NUMERAL.format(bare)} THEN {value} "
        if node.op == "number":
            return f"CASE WHEN {test} THEN {number} {words}END"
        is_word = f"lower({text}) NOT IN {_list(GAP_WORDS)}"
        return f"CASE WHEN {test} THEN 0 WHEN {is_word} THEN 0 ELSE 1 END"

    def _lookup(self, node: Node, key: str) -> str:
        table, default = node.data
        if len(table) > FEW_KEYS:
            name, lookups = self.tables.setdefault(node.args[0], (f"t{len(self.tables)}", []))
            lookups.append(node)
            found = f"WHEN \0{name}\0.k = {key} AND {key} IS NOT NULL"
            return f"CASE {found} THEN \0{name}\0.c{len(lookups)} ELSE {_literal(default)} END"
        keys = defaultdict(list)
        for label, value in table.items():
            keys[_literal(value)].append(label)
        keys.pop(_literal(default), None)
        cases = "".join(f"\n      WHEN {key} IN {_list(own)} THEN {v}" for v, own in keys.items())
        return f"CASE{cases} ELSE {_literal(default)} END" if cases else _literal(default)

    def text(self) -> str:
        """How the row's own columns reach the result depends on what the dialect can do."""
        p, outputs = self.prefix, [self.texts[node] for node in self.scorer.outputs]
        has_sets = self.scorer.model.recipe.is_conditional
        cells = [f"{text} AS \0{name}\0" for name, (_, text) in self.cells.items()]
        tables = [self._table(key, *own) for key, own in self.tables.items()]
        if most := self.reach:
            base = math.isqrt(2 * most) + 1
            tables.append(self._values("digits", ["k"], ([k] for k in range(base))))
            pairs = f"{p}digits AS a CROSS JOIN {p}digits AS b"
            listed = f"SELECT CAST(a.k * {base} + b.k - {most} AS {_DOUBLE}) AS k FROM {pairs}"
            tables.append(f"{p}steps AS{' MATERIALIZED' * (self.dialect in NATIVE)} ({listed})")
        if self.source != "data":
            kept = [f"{p}row", f"{p}place"] if self.tables or has_sets else [f"{p}row"]
            cells += [f"{p}row", f"row_number() OVER () AS {p}place"][: len(kept)]
            steps, last = self._steps(cells, f"data AS {p}row", outputs, kept)
            row = f"({p}row).*" if self.dialect == "postgres" else f"{p}row.*"
            end = f"FROM {last}" + f"\nORDER BY {p}place" * (len(kept) > 1)
        elif self.dialect in NATIVE and not (self.tables or has_sets or len(outputs) > 10):
            steps, row, end = [], "data.*", "FROM data"  # a subquery for each output
            for k, output in enumerate(outputs):
                chain, last = self._steps(cells or ["1"], "", [output], [])
                outputs[k] = "(WITH " + ",\n".join(chain) + f"\nSELECT {output} FROM {last})"
            end += "\nORDER BY row_number() OVER ()" * (self.dialect is None)
        else:  # each row is joined to the result for its values
            huge = _literal(_HUGE)
            gaps = {n: "''" if node.op == "text" else huge for n, (node, _) in self.cells.items()}
            keys = {f"COALESCE(\0{n}\0, {gap})": n for n, gap in gaps.items()}
            steps, last = self._steps(cells or [f"1 AS {p}one"], "data", [*outputs, *keys], [])
            columns = [f"{key} AS k{n}" for key, n in keys.items()]
            columns += [f"max({text}) AS p{k}" for k, text in enumerate(outputs)]
            grouping = f"\n  GROUP BY {', '.join(keys)}" * bool(keys)
            steps.append(self._step("scored", columns, last + grouping, ""))
            same = [
                f"{p}scored.k{n} = COALESCE({self.cells[n][1]}, {gap})" for n, gap in gaps.items()
            ]
            outputs = [f"{p}scored.p{k}" for k in range(len(outputs))]
            row, end = "data.*", f"FROM data LEFT JOIN {p}scored ON {_all(same)}"
        added = ",\n  ".join(map("{} AS {}".format, outputs, self._output_names()))
        start = "WITH " + ",\n".join(tables + steps) + "\n" if tables or steps else ""
        return _MARK.sub(lambda mark: p + mark[1], f"{start}SELECT {row},\n  {added}\n{end}")

    def _steps(
        self, cells: list[str], source: str, wanted: list[str], kept: list[str]
    ) -> tuple[list[str], str]:
        """Each value is worked out as late as it can be, so that few are carried along."""
        needed = dict.fromkeys(name for text in wanted for name in _MARK.findall(text))
        ahead = dict.fromkeys(needed, 0)  # how many steps come after the one that names it
        for name in reversed(self.named):
            for used in _MARK.findall(self.named[name]) if name in ahead else ():
                ahead[used] = max(ahead.get(used, 0), ahead[name] + 1)
        count = max((ahead[name] + 1 for name in ahead if name in self.named), default=0)
        # Without an OFFSET, a planner pastes each value's text wherever its name is used.
        # DuckDB does so only into a subquery.
        is_fenced = self.dialect in NATIVE and (self.dialect != "duckdb" or self.reach)
        fence = " LIMIT 1000000000000000 OFFSET 0" if is_fenced else ""
        fence = " OFFSET 0" if self.dialect == "postgres" else fence
        steps = []
        for number in range(count, 0, -1):
            due = (n for n in needed if n in self.named and ahead[n] == count - number)
            new = {n: self.named[n] for n in due}
            columns = [f"{new[n]} AS \0{n}\0" if n in new else f"\0{n}\0" for n in needed]
            used = dict.fromkeys(name for text in new.values() for name in _MARK.findall(text))
            joins = "".join(
                f"\n  LEFT JOIN \0{name}\0 ON \0{name}\0.k = {self.texts[key]}"
                + " + 0" * (key.op != "text")  # a cast's affinity would cost SQLite its index
                for key, (name, _) in self.tables.items()
                if name in used
            )
            earlier = f"{self.prefix}step{number - 1}{joins}"
            steps.append(self._step(f"step{number}", columns + kept, earlier, fence))
            needed = {n: None for n in needed | used if n not in new and n[0] == "v"}
        steps.append(self._step("step0", cells, source, fence))
        return steps[::-1], f"{self.prefix}step{count}"

    def _step(self, name: str, columns: list[str], source: str, fence: str) -> str:
        if len(columns) > _MOST_COLUMNS and self.dialect != "duckdb":
            raise InputError(
                f"This model needs {len(columns):,} columns at once, and a database allows about "
                f"{_MOST_COLUMNS:,}. Give the dialect 'duckdb', or export it as .py or .onnx."
            )
        listed = "".join((",\n    " if " AS " in text else ", ") + text for text in columns)[1:]
        origin = f"\n  FROM {source}" if source else ""
        return f"{self.prefix}{name} AS (\n  SELECT{listed}{origin}{fence})"

    def _table(self, key: Node, name: str, lookups: list[Node]) -> str:
        tables = [node.data for node in lookups]
        labels = dict.fromkeys(label for table, _ in tables for label in table)
        rows = ([label, *(table.get(label, rest) for table, rest in tables)] for label in labels)
        return self._values(name, ["k", *(f"c{k + 1}" for k in range(len(tables)))], rows)

    def _values(self, name: str, columns: list[str], rows: Iterable[list[float | str]]) -> str:
        head, texts = f"{self.prefix}{name}({', '.join(columns)})", list(map(_list, rows))
        if self.dialect not in NATIVE:
            return f"{self.prefix}{name} AS (SELECT * FROM (VALUES {', '.join(texts)}) AS {head})"
        # SQLite misjudges the size of a long list and may then scan it, unless it has a LIMIT.
        runs = (",\n  ".join(texts[k : k + 10_000]) for k in range(0, len(texts), 10_000))
        lists = "\n  UNION ALL ".join(f"SELECT * FROM (VALUES\n  {run}) AS list" for run in runs)
        return f"{head} AS ({lists} LIMIT {len(texts)})"

    def _output_names(self) -> list[str]:
        """Distinct even to a database that ignores case and keeps 63 bytes."""
        found: dict[bytes, str] = {}
        wanted = [f"probability_{c}" for c in self.scorer.classes] or ["probability"]
        for k, name in enumerate(map(self.scorer.output_name, wanted)):
            while (key := name.lower().encode()[:63]) in found:
                name = f"{name.encode()[:55].decode(errors='ignore')}_{k + 1}"
                k += 1
            found[key] = _quoted(name)
        return list(found.values())


def _term(weight: float, node: Node, value: str, headroom: int) -> str:
    if node.op == "sum":
        return value
    product = f"{_literal(weight)} * " * (weight != 1) + f"{value} / {headroom}"
    if node.op == "constant":
        return f"CAST({_literal(weight * node.data)} AS {_DOUBLE}) / {headroom}"
    if node.op == "lookup" and abs(weight) == 1 and all(map(math.isfinite, node.data[0].values())):
        return product
    return _scaled(value, abs(weight), product)


def _scaled(value: str, size: float, product: str, otherwise: str = "") -> str:
    """The product of a value and a constant of this size, unless it underflows or overflows."""
    least, most = _literal(1e-300 / min(max(size, 1e-300), 1e17)), _literal(_HUGE / max(size, 1))
    cases = f"WHEN abs({value}) < {least} THEN 0 WHEN abs({value}) < {most} THEN {product}"
    return f"CASE {cases} {otherwise}END"
