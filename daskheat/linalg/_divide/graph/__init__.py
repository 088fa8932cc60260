"""The steps of divide and conquer. They compute, since each decides what the next is."""
