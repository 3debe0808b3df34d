from rbln_operator import run

from .app import operator

run(operator)
