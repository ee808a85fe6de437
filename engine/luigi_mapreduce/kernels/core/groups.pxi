# A sorted partition, read key by key.


@cython.final
cdef class Groups:
    cdef object batches
    cdef list orders, keys, runs
    cdef Py_ssize_t at
    cdef size_t number  # Of the key in hand.
    cdef bytes order  # Of the key in hand, while it may have more runs.
    cdef bint unpacks

    def __cinit__(self, batches, bint unpacks):
        self.batches, self.unpacks, self.orders = iter(batches), unpacks, []

    def __iter__(self):
        return self

    def __next__(self):
        cdef Values some
        while self.order is not None:
            self.next_run(self.number)
        if not self.has_row():
            raise StopIteration
        cdef bytes order = self.orders[self.at], first = self.runs[self.at]
        key = unpack(self.keys[self.at])
        self.at += 1
        self.number += 1
        if self.unpacks and self.at < len(self.orders) and <bytes>self.orders[self.at] != order:
            some = Values.__new__(Values)
            some.owner, some.reader = first, reader_of(<bytes?>first)
            return order, (key, some)
        self.order = order
        runs = chain([first], iter(partial(self.next_run, self.number), None))
        return order, (key, Values(runs) if self.unpacks else runs)

    cpdef bytes next_run(self, size_t number):
        """The next run of a key. None once they end, or once a later key has been taken."""
        if number != self.number or self.order is None:
            return None
        if not self.has_row() or self.orders[self.at] != self.order:
            self.order = None
            return None
        self.at += 1
        return self.runs[self.at - 1]

    cdef bint has_row(self) except -1:
        while self.at >= len(self.orders):
            batch = next(self.batches, None)
            if batch is None:
                return False
            self.orders, self.keys, self.runs = batch
            self.at = 0
        return True
