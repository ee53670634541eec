"""Connects with the settings in its argument, copies rows, and cancels a query. Prints what it saw as JSON."""

import json
import sys
import threading

import psycopg

with psycopg.connect(sys.argv[1], autocommit=True) as connection:
    connection.execute("create temporary table numbers (n int)")
    with connection.cursor().copy("copy numbers from stdin") as copy:
        for number in range(10_000):
            copy.write_row([number])
    role, total = connection.execute("select current_user, sum(n) from numbers where n >= %s", [0]).fetchone()

    done = threading.Event()

    def cancel():
        while not done.wait(0.2):
            connection.cancel_safe()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    try:
        connection.execute("select pg_sleep(600)")
    except psycopg.Error as error:
        print(json.dumps({"role": role, "total": total, "tls": connection.pgconn.ssl_in_use, "error": error.sqlstate}))
    finally:
        done.set()
        canceller.join()
