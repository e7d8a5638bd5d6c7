<?php
// A CPU-bound application: /search takes 200 ms, /checkout 20 ms, and other pages 5 ms.

function cpu_seconds(): float {
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec']
        + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
}

$costs = ['search' => 0.2, 'checkout' => 0.02];
$end = cpu_seconds() + ($costs[explode('/', $_SERVER['REQUEST_URI'])[1]] ?? 0.005);
while (cpu_seconds() < $end);
echo "ok\n";
