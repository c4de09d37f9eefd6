<?php
// The front controller of config/php.toml.
header('Content-Type: text/plain');
echo 'PHP got ', $_SERVER['REQUEST_URI'], "\n";
