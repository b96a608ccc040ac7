"""DuckDB baseline: only the laboratory summaries, from given time windows and without unit conversion."""

import sys

import duckdb

observations, windows, output_path = sys.argv[1:]
duckdb.execute(
    """
    COPY (
        WITH results AS (
            SELECT subject.reference AS patient, code.coding[1].code AS loinc, valueQuantity.value,
                epoch(effectiveDateTime) AS effective, epoch(issued) AS known
            FROM read_ndjson($observations, columns = {
                subject: 'STRUCT(reference TEXT)', code: 'STRUCT(coding STRUCT(code TEXT)[])',
                valueQuantity: 'STRUCT(value DOUBLE)', effectiveDateTime: 'TIMESTAMP', issued: 'TIMESTAMP',
                status: 'TEXT'
            })
            WHERE status IN ('final', 'corrected')
        )
        SELECT encounter, loinc, arg_min(value, effective) AS first, arg_max(value, effective) AS last,
            min(value) AS min, max(value) AS max, avg(value) AS mean, median(value) AS median,
            stddev(value) AS sd, count(value) AS count
        FROM results JOIN read_csv($windows) AS windows USING (patient)
        WHERE effective BETWEEN since AND until AND known <= as_of
        GROUP BY ALL
    ) TO $out (FORMAT parquet)
    """,
    {"observations": observations, "windows": windows, "out": output_path},
)
