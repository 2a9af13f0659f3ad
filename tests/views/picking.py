"""Picks numbers out of a view."""

from hotstep.views import view


def picked(profile, name, key, *columns, **options):
    """{a row's key: its columns}, in the order of the rows. One column is given bare."""
    rows = view(profile, name, **options).rows
    values = [tuple(row[column] for column in columns) for row in rows]
    result = {
        row[key]: value if len(columns) > 1 else value[0]
        for row, value in zip(rows, values, strict=True)
    }
    assert len(result) == len(rows), f"{key} does not tell the rows apart"
    return result
