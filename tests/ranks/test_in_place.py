"""Horovod sums a tensor in its own memory, but only one that nothing else holds."""

import json
import sys

from tests.rigs.product import bare_mpirun, ringleader

MIB = 256
RANK = f"""
import json, resource
import tensorflow as tf, horovod.tensorflow as hvd

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

@tf.function
def summed(size, keep):
    own = tf.fill([size], hvd.rank() + 1.0)
    (total,) = hvd.grouped_allreduce([own], op=hvd.Sum)
    with tf.control_dependencies([total]):
        return tf.reduce_min(total), tf.reduce_max(own) if keep else 0.0

hvd.init()
found = []
for keep in (False, True):
    summed(tf.constant(1), keep)
before = peak()
for keep in (False, True):
    found.append([*map(float, summed(tf.constant({MIB} << 18), keep)), peak() - before])
if hvd.rank() == 0:
    print(json.dumps(found))
"""


def test_a_sum_needs_no_second_buffer_unless_its_term_is_read_later():
    prefix = bare_mpirun(2, "--mca", "pml", "ob1", "--mca", "coll_tuned_use_dynamic_rules", "1")
    prefix += ("--mca", "coll_tuned_allreduce_algorithm", "5")  # the ring, in segments
    prefix += ("--mca", "coll_tuned_allreduce_algorithm_segmentsize", "262144")
    said = ringleader("-c", RANK, program=sys.executable, prefix=prefix).expect(0).stdout
    (total, _, alone), (total_again, own, beside) = json.loads(said.splitlines()[-1])
    assert (total, total_again, own) == (3, 3, 1)
    assert alone < 1.5 * MIB < beside
