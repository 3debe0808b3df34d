"""The stages that a node goes through, one to a file. Each is a value with a pure decision.

A decision reads `facts` and returns one of `steps`. `transitions` makes the steps that change a
node's stage. Within a decision, the first rule that applies wins.
"""
