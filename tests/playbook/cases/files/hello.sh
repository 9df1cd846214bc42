#!/bin/sh
echo "$# $1 $PWD $TAG"
echo made > /w/made
