"""Reads through pyAgrum: Hugin's networks, and the GeNIe files that pyAgrum itself wrote."""

import tempfile
import warnings
from pathlib import Path

from ppl_bayes.files.bif_syntax import BifError, Entry, Network

_FORMATS = {".net": "Hugin", ".xdsl": "GeNIe"}


def parse_by_pyagrum(content: bytes, suffix: str) -> Network:
    try:
        with warnings.catch_warnings(action="ignore"):  # its import crashes if one becomes an error
            import pyagrum
    except ImportError:
        raise BifError(
            None,
            f"a {_FORMATS[suffix]} network ({suffix}) is read through pyAgrum. Install it with "
            "`pip install 'ppl-bayes[networks]'`, or save the network as BIF.",
        ) from None
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, f"network{suffix}")).write_bytes(content)
        try:
            read = pyagrum.BayesNet()
            if complaint := (read.loadNET if suffix == ".net" else read.loadXDSL)(str(copy)):
                raise ValueError(complaint)  # such as a table with numbers left over
        except Exception as error:  # it raises its own, and also plain ones
            cause = " ".join(str(error).replace(str(copy), "").split())[:300]
            raise BifError(
                None, f"pyAgrum cannot read this {_FORMATS[suffix]} network: {cause}"
            ) from None
    network = Network()
    for node in sorted(read.nodes()):
        variable, table = read.variable(node), read.cpt(node)
        network.variables[variable.name()] = list(variable.labels()), None
        # Its arrays have the node's own state last, and the first parent next to that.
        numbers = table.toarray().T.ravel()
        if suffix == ".net":  # it reads single precision, whose shortest digits are the file's
            numbers = numbers.astype("float32").astype(str).astype(float)
        network.tables[variable.name()] = (
            list(table.names[1:]),
            [Entry("table", [], numbers.tolist(), None)],
            None,
        )
    return network
