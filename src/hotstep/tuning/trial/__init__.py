"""What runs inside a trial's process. Nothing here loads a third-party package before the script.

`main` is the entrance. It is told what to do by an `orders.Orders`, and answers with an
`orders.Report`, both as JSON in the trial's folder.
"""
