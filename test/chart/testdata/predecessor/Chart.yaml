apiVersion: v2
name: predecessor
description: A stand-in for YuniKorn's chart, with what matters to an upgrade and a rollback
version: 1.9.0
